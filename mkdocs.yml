site_name: erl
site_dir: build/site
use_directory_urls: false
strict: true
hooks: [docs/layout.py]
validation:
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions: [pymdownx.highlight, pymdownx.superfences]

nav:
  - Home: README.md
  - docs/tutorial.md
  - docs/from-sb3.md
  - docs/from-ml-agents.md
  - Using erl:
      - docs/environments.md
      - docs/senses.md
      - docs/sparse.md
      - docs/games.md
      - docs/curricula.md
      - docs/gpus.md
      - docs/python.md
      - docs/resuming.md
      - docs/studies.md
      - docs/plants.md
      - docs/onnx.md
      - docs/unity.md
      - docs/repertoires.md
      - docs/extending.md
  - Reference:
      - docs/api.md
      - docs/settings.md
      - docs/algorithms.md
      - docs/learners.md
      - docs/evolution.md
      - docs/formats.md
      - docs/platforms.md
  - Evidence:
      - results/README.md
      - docs/performance.md
  - Inside:
      - docs/architecture.md
      - CONTRIBUTING.md
  - CHANGELOG.md
