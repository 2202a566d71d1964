# The packaged defaults. A user's config.yaml is laid over them; see docs/config.md.

datasets:
  bfw:
    format: bfw
    root: data/bfw
    downloads: # only with `accept_terms: true`; its authors publish no hash
      BFW-Release.zip:
        url: https://www.dropbox.com/scl/fi/5gindh41lrw8j7bgyv9mq/BFW-Release.zip?rlkey=k7kf4knhm18qi3be661m8qmo4&dl=1
  rfw: {format: rfw, root: data/rfw}
  lfw:
    format: lfw
    root: data/lfw
    downloads: # the addresses and hashes that scikit-learn uses
      lfw-funneled.tgz:
        url: https://ndownloader.figshare.com/files/5976015
        sha256: b47c8422c8cded889dc5a13418c4bc2abbda121092b3533a83306f90d900100a
      pairs.txt:
        url: https://ndownloader.figshare.com/files/5976006
        sha256: ea42330c62c92989f9d7c03237ed5d591365e89b3e649747777b70e692dc1592
  lfw-people: {format: folders, same_as: lfw} # pairs are drawn from all the people

  # DebFace's. A `table` here is an images.csv in its root; `attributes` says which labels it has.
  ms1mv2: {format: recordio, root: data/ms1mv2, shards: 128}
  bupt: {format: bupt, root: data/bupt, shards: 32}
  agedb: {format: agedb, root: data/agedb}
  utkface: {format: utkface, root: data/utkface}
  fgnet: {format: fgnet, root: data/fgnet}
  cacd-vs: {format: cacd-vs, root: data/cacd-vs}
  ijba: {format: ijba, root: data/ijba}
  ijbc: {format: ijbc, root: data/ijbc, shards: 16}
  cacd: {format: table, root: data/cacd, attributes: [age]}
  imdb: {format: table, root: data/imdb, attributes: [gender, age]}
  afad: {format: table, root: data/afad, attributes: [gender, age, race]}
  aaf: {format: table, root: data/aaf, attributes: [gender, age]}
  imfdb: {format: table, root: data/imfdb, attributes: [gender, race]}
  deepglint: {format: table, root: data/deepglint, attributes: [race]}
  pcso: {format: table, root: data/pcso, attributes: [gender, age, race]}

  # With fewer people, whether FairCal's gain is clear depends on the seed and the processor.
  demo-bfw: {format: bfw, drawn: {people: 400, images: 4, aligned: true}, shards: 1}
  demo-rfw: {format: rfw, drawn: {people: 200, images: 3}, shards: 1}
  # Skewed, so that the models trained on it have a bias to measure.
  demo-ms1mv2: {format: recordio, drawn: {people: 240, images: 5, shares: [14, 4, 1, 1]}, shards: 1}
  demo-utkface:
    format: utkface
    drawn: {people: 360, images: 1}
    shards: 1
    # The layout forces real names on the drawn groups.
    rename: &neutral {White: A, Black: B, East Asian: C, Indian: D, male: X, female: Y}
  # It has every label, so no labeller is tested against its own answers. With fewer images, two
  # people would not fill a cell of Figure 3.
  demo-test: {format: table, drawn: {people: 120, images: 8, aligned: true}, shards: 1, attributes: [gender, age, race]}
  demo-lfw: {format: bin, drawn: {people: 60, images: 3}, shards: 1}
  demo-ijba: {format: ijba, drawn: {people: 72, images: 2}, shards: 1}
  demo-ijbc: {format: ijbc, drawn: {people: 230, images: 2}, shards: 1}
  demo-fgnet: {format: fgnet, drawn: {people: 20, images: 4}, shards: 1}
  # For your own studies.
  demo-bupt: {format: bupt, drawn: {people: 240, images: 4}, shards: 1}
  demo-agedb: {format: agedb, drawn: {people: 160, images: 6}, shards: 1, rename: *neutral}
  demo-cacd: {format: table, drawn: {people: 120, images: 6}, shards: 1, attributes: [age]}
  demo-cacd-vs: {format: cacd-vs, drawn: {people: 60, images: 2}, shards: 1}

models:
  vggface2:
    kind: facenet
    title: FaceNet (VGGFace2)
    weights: https://github.com/timesler/facenet-pytorch/releases/download/v2.2.9/20180402-114759-vggface2.pt
    sha256: 281cebca8662831adb987a874bdcb36e73f5b1c6dc5ee5878f305e985625d99b
  webface:
    kind: facenet
    title: FaceNet (Webface)
    weights: https://github.com/timesler/facenet-pytorch/releases/download/v2.2.9/20180408-102900-casia-webface.pt
    sha256: 7a67afdbbc995fce5e10128675e318799a70698c2f433ba75dd7eb9a2f096e7d
  arcface:
    kind: onnx
    title: ArcFace
    weights:
      - https://huggingface.co/onnxmodelzoo/arcfaceresnet100-8/resolve/main/arcfaceresnet100-8.onnx
      - https://github.com/onnx/models/raw/main/validated/vision/body_analysis/arcface/model/arcfaceresnet100-8.onnx
    sha256: f3a6bc281e72f88862f5748b53be3d76b3b48f8f1ab1f4a537941bdc4e1b01da

  demo-a: {kind: debface, training: demo-a, title: Demo A}
  demo-a-onnx: {kind: onnx, training: demo-a, title: Demo A (ONNX)}
  demo-debface: {kind: debface, training: demo-debface, title: Demo A with DebFace}
  # For your own studies.
  demo-b: {kind: debface, training: demo-b, title: Demo B}
  demo-c: {kind: onnx, training: demo-c, title: Demo C (ONNX)}

trainings:
  gender-labeller: &labeller
    objective: classifier
    attributes: gender
    dataset: [imdb, utkface, agedb, afad, aaf]
    backbone: resnet18
    balanced: true
    holdout: 0.1
    batch_size: 300
    steps: 35000
    rate_drops: cosine
  age-labeller:
    <<: *labeller
    attributes: age
    dataset: [cacd, imdb, utkface, agedb, afad, aaf]
    backbone: resnet34
  race-labeller:
    <<: *labeller
    attributes: race
    dataset: [afad, rfw, imfdb, pcso]
    holdout: 0
    test_dataset: utkface
  debface:
    dataset: ms1mv2
    labellers: &labellers {gender: gender-labeller, age: age-labeller, race: race-labeller}
  demoid: {objective: demoid, base: debface, dataset: ms1mv2}
  debface-race: {dataset: bupt, attributes: race}
  baseface: {objective: baseface, dataset: ms1mv2}
  base-gender: &base {objective: classifier, attributes: gender, dataset: ms1mv2, labellers: *labellers}
  base-age: {<<: *base, attributes: age}
  base-race: {<<: *base, attributes: race}

  # One linear layer on FaceNet, trained on half of LFW's people.
  lfw-baseface: &linear
    objective: baseface
    dataset: lfw
    holdout: 0.5
    backbone: frozen
    base: webface
    dimensions: 64
    epochs: 15
    rate_drops: [10, 13]
    batch_size: 128
    learning_rate: 0.05
    weight_decay: 0.01
    scale: 16
    margin: 0.2
  lfw-debface: {<<: *linear, objective: debface, attributes: [gender, race]}

  demo-a: &small
    objective: baseface
    dataset: demo-ms1mv2
    backbone: small
    dimensions: 32
    epochs: 10
    rate_drops: [7, 9]
    batch_size: 128
    learning_rate: 0.05
    weight_decay: 0.01
    scale: 16
    margin: 0.2
  demo-debface:
    <<: *small
    objective: debface
    labellers: &demo-labellers {gender: demo-gender, age: demo-age, race: demo-race}
  demo-demoid: {objective: demoid, base: demo-debface, dataset: demo-ms1mv2, batch_size: 128}
  demo-gender: &demo-labeller
    objective: classifier
    attributes: gender
    dataset: demo-utkface
    backbone: small
    dimensions: 32
    balanced: true
    holdout: 0.1
    batch_size: 48
    steps: 60
    learning_rate: 0.02
    rate_drops: cosine
  demo-age: {<<: *demo-labeller, attributes: age}
  demo-race: {<<: *demo-labeller, attributes: race, dataset: demo-rfw, holdout: 0, test_dataset: demo-utkface}
  # For your own studies.
  demo-b: {<<: *small, dimensions: 24, epochs: 8, rate_drops: [6, 7]}
  demo-c: {<<: *small, dimensions: 48, epochs: 12, rate_drops: [9, 11]}
  demo-debface-race: {<<: *small, objective: debface, dataset: demo-bupt, attributes: race, batch_size: 64}
  demo-base-gender: &demo-base
    <<: *small
    objective: classifier
    attributes: gender
    labellers: *demo-labellers
    epochs: 3
    rate_drops: [2]
  demo-base-age: {<<: *demo-base, attributes: age}
  demo-base-race: {<<: *demo-base, attributes: race}

studies:
  faircal:
    kind: faircal
    protocol: reproduction
    runs: {rfw: [vggface2, webface], bfw: [webface, arcface]}
    methods: &paper [baseline, agenda, fsn, oracle, faircal, faircal-gmm]
    sweep: [1, 5, 10, 15, 20, 25, 50, 75, 100, 150, 250, 500]
  lfw:
    runs: {lfw: [webface]}
  faircal-lfw: # needs `datasets: {lfw: {people: FILE}}`
    kind: faircal
    protocol: reproduction
    runs: {lfw-people: [webface]}
    methods: [baseline, fsn, oracle, faircal, faircal-gmm]
    sweep: [1, 5, 10, 25, 50, 100, 150]
  demo-faircal:
    kind: faircal
    protocol: reproduction
    runs: {demo-rfw: [demo-debface], demo-bfw: [demo-a-onnx]}
    stands_for: {demo-a: vggface2, demo-b: webface, demo-debface: webface, demo-c: arcface, demo-a-onnx: arcface}
    methods: *paper
    clusters: 10
    sweep: [1, 10, 30]
    method_settings: {agenda: {episodes: 4, identity_epochs: 15, discriminator_epochs: 5, episode_epochs: 2}}
  debface:
    kind: debface
    models:
      baseface: baseface
      debface: debface
      demoid: demoid
      debface_race: debface-race
      base_gender: base-gender
      base_age: base-age
      base_race: base-race
    labellers: *labellers
    test: [cacd, agedb, imfdb, deepglint]
    estimation: [imdb]
    probes: [cacd, agedb, imfdb, imdb, utkface, afad, aaf, rfw, pcso]
    people_limit: {deepglint: 2000} # the paper does not give the size of its subset
    benchmarks: {rfw: rfw, lfw: lfw, ijba: ijba, ijbc: ijbc, cacd_vs: cacd-vs, fgnet: fgnet}
  debface-lfw: # needs `datasets: {lfw: {people: FILE}}`
    kind: debface
    attributes: [gender, race]
    models: {baseface: lfw-baseface, debface: lfw-debface}
    test: [lfw]
    probe_folds: 5
    decoders: {steps: 0}
  demo-debface:
    kind: debface
    models:
      baseface: demo-a-onnx
      debface: demo-debface
      demoid: demo-demoid
      # Stand-ins, where the paper trains four more networks.
      debface_race: demo-debface
      base_gender: demo-gender
      base_age: demo-age
      base_race: demo-race
    labellers: *demo-labellers
    test: [demo-test]
    benchmarks:
      rfw: demo-rfw
      lfw: demo-lfw
      ijba: demo-ijba
      ijbc: demo-ijbc
      cacd_vs: demo-lfw
      fgnet: demo-fgnet
    decoders: {width: 32, steps: 15, batch_size: 16, learning_rate: 0.003}
