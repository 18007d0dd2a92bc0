"""Does an income model go by marriage or by sex, once the other is held equal?

python examples/census.py DATA, where DATA holds tables/adult.data.gz (UCI Adult). Writes census.html.
"""

import sys
from pathlib import Path

import keras
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import conceptlab as cl

COLUMNS = "age work weight school schooling marital job family race sex gain loss hours country income"
table = pd.read_csv(Path(sys.argv[1]) / "tables" / "adult.data.gz", names=COLUMNS.split(), skipinitialspace=True)
training, held_out = table[:-5000], table[-5000:]

# The model is never shown anyone's sex.
numbers, categories = ["age", "schooling", "gain", "hours"], ["marital", "job"]
encoder = make_column_transformer((StandardScaler(), numbers), (OneHotEncoder(sparse_output=False), categories))
rows = encoder.fit_transform(training)
keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        keras.Input(rows.shape[1:]),
        keras.layers.Dense(32, activation="relu", name="hidden"),
        keras.layers.Dense(1, activation="sigmoid"),
    ]
)
model.compile("adam", "binary_crossentropy")
model.fit(rows, training["income"] == ">50K", batch_size=128, epochs=6, verbose=0)

people = cl.Examples.from_table(held_out, features=numbers + categories)
probe = cl.Probe(model, preprocess=encoder.transform, class_names=["low income", "high income"])
question = {
    "inputs": people.where("income == '>50K'"),
    "target": "high income",
    "concepts": {
        "married": people.where("marital == 'Married-civ-spouse'"),
        "female": people.where("sex == 'Female'"),
        "age": people.concept("age"),
    },
    "background": people,
}
unadjusted = cl.tcav(probe, **question)
print(unadjusted, end="\n\n")
result = cl.tcav(probe, **question, adjust_for=["marital", "age", "hours", "schooling"])
print(result)
result.to_html("census.html")
