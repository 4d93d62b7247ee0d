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

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            separate_signature: true
            show_signature_annotations: true
            merge_init_into_class: true
            members_order: source
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            filters: ["!^_"]

nav:
  - Home: README.md
  - docs/tutorial.md
  - docs/from-sb3.md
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
      - docs/formats.md
      - docs/platforms.md
  - Evidence:
      - results/README.md
      - docs/performance.md
  - Inside:
      - docs/architecture.md
      - CONTRIBUTING.md
  - CHANGELOG.md
