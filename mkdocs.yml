site_name: contract-eval
use_directory_urls: false  # so that the site also opens from disk
exclude_docs: "*.py"
hooks: [docs/hooks.py]

theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another site

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

markdown_extensions:
  - tables
  - pymdownx.superfences
  - pymdownx.snippets: { check_paths: true }
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_labels: false
            show_if_no_docstring: true
            show_signature_annotations: true
            inherited_members: true
            members_order: source
            filters: ["!^_"]

nav:
  - index.md
  - Tutorial: tutorial.md
  - Guides:
      - guides/your-contracts.md
      - guides/playbooks.md
      - guides/label.md
      - guides/choose.md
      - guides/edit-loop.md
      - guides/your-pipeline.md
      - guides/gate.md
      - guides/long-runs.md
      - guides/batch.md
      - guides/reproduce.md
      - guides/load-test.md
      - guides/bulk.md
  - Reference:
      - reference/commands.md
      - reference/api.md
      - reference/study-file.md
      - reference/designs.md
      - reference/providers.md
      - reference/limits-and-cost.md
      - reference/statistics.md
      - reference/gate.md
      - reference/load-tests.md
      - reference/input-files.md
      - reference/reports.md
      - reference/run-folder.md
      - reference/engine.md
      - reference/simulator.md
      - performance.md
      - architecture.md
      - reference/glossary.md
