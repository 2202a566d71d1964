# Your settings, laid over the packaged defaults. docs/config.md explains them.
# A named entry merges field by field, and `null` removes an entry.

seed: 0
device: auto # or cpu, or cuda

# Where the papers' data sets are, if not in data/bfw and data/rfw, and your own.
# datasets:
#   bfw: {root: /path/to/bfw} # or {accept_terms: true} to download it; see docs/data.md
#   rfw: {root: /path/to/rfw}
#   lfw: {people: people.csv} # identity, gender and race, for `faircal-lfw` and `debface-lfw`
#   mine: {format: table, root: photos, images: images.csv, pairs: pairs.csv, attributes: [race, gender]}

# Weights are downloaded unless you give a path.
# models:
#   webface: {weights: my/webface.pt}
#   vendor: {kind: precomputed, embeddings: vendor.parquet}

# Each study's name is a target, and its results go to results/<name>/.
# studies:
#   mine: {runs: {mine: [webface, vendor]}, methods: [baseline, faircal], clusters: 100}
