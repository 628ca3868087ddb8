site_name: bayesseq
site_description: Bayesian models for social sequences
theme:
  name: readthedocs
  highlightjs: false
markdown_extensions: [tables, fenced_code]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warn_unknown_params: false, warn_missing_types: false, warnings: false}
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
            heading_level: 3
nav:
  - Getting started: index.md
  - Data:
      - Tables and files: data.md
      - Transcripts: transcripts.md
      - Example data: datasets.md
      - Measuring turns with a model: measuring.md
  - Models:
      - Who speaks next: recurrence.md
      - Other turn-taking models and analyses: turn-taking.md
      - Who addresses whom: relational.md
      - Coming from R: from-r.md
      - Count series: counts.md
      - Conversation outcomes: hmm.md
      - Choosing and doubting an HMM: hmm-states.md
  - Using them:
      - Formulas and priors: priors.md
      - The workflow: workflow.md
      - Command line: cli.md
      - Limits: limits.md
      - Benchmarks: benchmarks.md
      - API: api.md
  - The project:
      - The source papers, and how to cite: papers.md
      - Architecture: architecture.md
      - Contributing: contributing.md
