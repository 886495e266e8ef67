site_name: pyterrier_ppp
site_description: Query and prompt performance prediction for PyTerrier
strict: true
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
exclude_docs: "*.py"
hooks: [docs/site_hooks.py]
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions: [tables, pymdownx.superfences, {toc: {permalink: true}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/site_hooks.py]
            filters: ["!^_", "!^(schematic|transform_inputs|transform_outputs|runtime_impl)$"]
            heading_level: 2
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            docstring_options: {warn_unknown_params: false, warn_missing_types: false, returns_multiple_items: false}
nav:
  - index.md
  - Walk-throughs: [researcher.md, engineer.md]
  - Guide: [predictors.md, reading.md, training.md, prompts.md, answers.md, routing.md, evaluation.md, estimating.md, command-line.md, extending.md]
  - Figures: [results.md, performance.md]
  - Reference: [api.md, format.md, papers.md, architecture.md, changelog.md]
