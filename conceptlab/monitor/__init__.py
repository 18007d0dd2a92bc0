"""The domain monitor: is an input like those that the model was trained on?"""
