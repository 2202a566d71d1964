# The packaged defaults. A user's config.yaml is laid over them; see docs/config.md.

datasets:
  bfw: {format: bfw, root: data/bfw}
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

  demo-bfw: {format: bfw, drawn: {people: 240, images: 7}, shards: 2}
  demo-rfw: {format: rfw, drawn: {people: 480, images: 3}, shards: 2}
  # Skewed, so that the models trained on it have a bias to measure.
  demo-training: {format: table, drawn: {people: 500, images: 5, shares: [14, 4, 1, 1]}, shards: 2}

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
  demo-b: {kind: debface, training: demo-b, title: Demo B}
  demo-c: {kind: onnx, training: demo-c, title: Demo C (ONNX)}

trainings:
  demo-a: &small
    dataset: demo-training
    backbone: small
    dimensions: 32
    epochs: 10
    rate_drops: [7, 9]
    batch_size: 128
    learning_rate: 0.05
    weight_decay: 0.01
    scale: 16
    margin: 0.2
  demo-b: {<<: *small, dimensions: 24, epochs: 8, rate_drops: [6, 7]}
  demo-c: {<<: *small, dimensions: 48, epochs: 14, rate_drops: [10, 13]}

studies:
  faircal:
    kind: faircal
    protocol: reproduction
    runs: {rfw: [vggface2, webface], bfw: [webface, arcface]}
    methods: &paper [baseline, agenda, fsn, oracle, faircal, faircal-gmm]
    sweep: [1, 5, 10, 15, 20, 25, 50, 75, 100, 150, 250, 500]
  lfw:
    runs: {lfw: [webface]}
  demo-faircal:
    kind: faircal
    protocol: reproduction
    runs: {demo-rfw: [demo-a, demo-b], demo-bfw: [demo-b, demo-c]}
    stands_for: {demo-a: vggface2, demo-b: webface, demo-c: arcface}
    methods: *paper
    clusters: 10
    sweep: [1, 5, 10, 25, 50]
    method_settings: {agenda: {episodes: 10, identity_epochs: 20, discriminator_epochs: 10, episode_epochs: 2}}
