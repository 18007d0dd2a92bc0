"""The zebra study on the backend's own device, beside the bare passes there: python benchmarks/devices.py

KERAS_BACKEND picks the backend. With --tight, the process may have only 1.5 GB of a GPU and is given batches of 512,
which cannot fit. CONCEPTLAB_RESNET may name a folder that holds the network, for a machine with no internet.
"""

import os
import sys

import numpy as np
import photos
from PIL import Image
from speed import timed

TIGHT = 1.5e9


def tighten():
    import torch  # it tells the GPU's size without taking any of it

    share = TIGHT / torch.cuda.get_device_properties(0).total_memory
    os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"] = f"{share:.4f}"
    torch.cuda.set_per_process_memory_fraction(share)


def main():
    if tight := "--tight" in sys.argv:
        tighten()
    import keras

    import conceptlab as cl
    from conceptlab.model import devices

    model, results = photos.resnet(), []
    probe = cl.Probe(model, batch_size=512 if tight else None)

    def study():
        question = {"target": photos.TARGET, "background": photos.BACKGROUND, "layers": photos.LAYERS}
        results.append(cl.tcav(probe, photos.ZEBRA, concepts=photos.TEXTURES, **question))
        probe.forget()

    cold, warm = timed(study), timed(study)
    memory = devices.gpu_memory()
    print(f"{keras.backend.backend()}, on {f'a GPU with {memory / 1e9:.1f} GB' if memory else 'the CPU'}")
    print(f"The study takes {cold:.1f} s, and {warm:.1f} s once the network is compiled, with an empty cache")
    print(
        results[0].to_frame()[["concept", "layer", "effect", "effect_low", "reliance", "verdict"]].round(3).to_string()
    )
    if tight:
        return
    folders = photos.ZEBRA, photos.BACKGROUND, *photos.TEXTURES.values()
    paths = [path for folder in folders for path in photos.files(folder)]
    converter = model.preprocessor.image_converter

    def bare():
        pixels = np.stack([Image.open(path).convert("RGB") for path in paths]).astype(np.float32)
        scaled = pixels * np.float32(converter.scale) + np.float32(converter.offset)
        keras.Model.predict(model, scaled, 100 if memory else 10, verbose=0)  # keras-hub's own needs TensorFlow

    print(f"Decoding the photos and `predict` take {timed(bare):.1f} s, and then {timed(bare):.1f} s")


if __name__ == "__main__":
    main()
