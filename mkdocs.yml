site_name: gluon_mp
site_description: Data-parallel NLP training for MXNet, in which the hardware never changes the result
site_dir: build/site
hooks: [docs/site/hooks.py]
exclude_docs: site/*.py
extra_css: [site/style.css]
watch: [README.md, CHANGELOG.md]

theme:
  name: material
  font: false # The system's fonts, so that a page loads nothing from elsewhere.
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - search.highlight
  palette:
    primary: blue grey
    accent: indigo

plugins:
  - search:
      separator: '[\s\-,:!=\[\]()"`/]+|\.(?!\d)' # So that "lr" finds --lr, and "map" finds step.map.

markdown_extensions:
  - pymdownx.highlight:
      pygments_lang_class: true
  - pymdownx.superfences
  - toc:
      permalink: true
      # GitHub's anchors, so that one link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Tutorials:
      - From one GPU to four: tutorial-loop.md
      - A classifier from a spreadsheet: tutorial-classifier.md
      - A translator: tutorial-translator.md
  - Concepts:
      - How an update works: concepts.md
      - Glossary: glossary.md
  - How-to guides:
      - Install: install.md
      - Port your own loop: own-loop.md
      - Classify or score texts: classification.md
      - Tag entities: tagging.md
      - Answer questions: answers.md
      - Embed and rerank texts: embeddings.md
      - Pre-train BERT: pretraining.md
      - Translate: translation.md
      - Use and export a model: models.md
      - Control and resume a run: runs.md
      - Train on GPUs: gpus.md
      - Use several processes or machines: distributed.md
      - Move from GluonNLP's scripts: gluonnlp.md
      - Troubleshoot: troubleshooting.md
  - Reference:
      - Flags and variables: flags.md
      - Python API: api.md
      - Input files: files.md
      - Losses, scores and defaults: tasks.md
      - The run folder: run-folder.md
      - Speed and memory: performance.md
      - Measured quality: quality.md
      - Changelog: changelog.md
  - Changing the code:
      - Architecture: architecture.md
      - Adding a task: adding-a-task.md
      - Development: development.md
