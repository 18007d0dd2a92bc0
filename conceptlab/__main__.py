from conceptlab.app.cli import main

main(prog_name="conceptlab")
