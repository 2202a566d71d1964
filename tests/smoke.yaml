# The demos at the smallest size that still fills every table.
datasets:
  demo-bfw: {drawn: {people: 80, images: 3}, shards: 2}
  demo-rfw: {drawn: {people: 80, images: 2}, shards: 1}
  demo-ms1mv2: {drawn: {people: 60, images: 4}}
  demo-utkface: {drawn: {people: 120, images: 1}}
  demo-agedb: {drawn: {people: 40, images: 8}}
  demo-lfw: {drawn: {people: 20, images: 2}}
  demo-ijba: {drawn: {people: 8, images: 2}}
  demo-ijbc: {drawn: {people: 30, images: 4}}
  demo-cacd-vs: {drawn: {people: 20, images: 2}}
  demo-fgnet: {drawn: {people: 8, images: 3}}
models:
  demo-c: {training: demo-b}
trainings:
  demo-b: {epochs: 3, batch_size: 32}
  demo-debface: {epochs: 3, batch_size: 32, attributes: [gender, race]}
  demo-gender: {steps: 20}
  demo-race: {steps: 20}
studies:
  demo-faircal:
    runs: {demo-rfw: [demo-b], demo-bfw: [demo-c]}
    clusters: 3
    sweep: [1, 3]
    method_settings: {agenda: {episodes: 1, identity_epochs: 2, discriminator_epochs: 1, episode_epochs: 1}}
  demo-debface:
    attributes: [gender, race]
    models: {baseface: demo-b, debface: demo-debface, demoid: demo-demoid, debface_race: demo-debface, base_gender: demo-gender}
    test: [demo-agedb]
    benchmarks: {rfw: demo-rfw, lfw: demo-lfw, ijba: demo-ijba, ijbc: demo-ijbc, cacd_vs: demo-cacd-vs, fgnet: demo-fgnet}
    probes: [demo-agedb]
    decoders: {width: 8, steps: 2, batch_size: 4}
