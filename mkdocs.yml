site_name: xla_protos
site_dir: build/reference
strict: true
use_directory_urls: false
hooks: [codegen/reference/hook.py]
theme: { name: readthedocs, highlightjs: false, navigation_depth: 2 }
extra_css: [style.css]
validation: { anchors: warn, omitted_files: warn, unrecognized_links: warn }

markdown_extensions:
  - attr_list
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences

plugins:
  - search
  - autorefs: { resolve_closest: true }
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: null
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            show_labels: false
            separate_signature: true
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_bases: false
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

not_in_nav: |
  /examples/
  /types/
  /NOTICE.md

nav:
  - Overview: index.md
  - The bindings:
      - installing.md
      - messages.md
      - schema.md
      - reading-old-files.md
  - Reference for the bindings:
      - api/xla_protos.md
      - types/index.md
      - types/xla/index.md
      - types/xla.gpu/index.md
      - types/xla.cpu/index.md
      - types/stream_executor/index.md
      - types/tensorflow.profiler/index.md
      - reused-names.md
  - The tools:
      - recipes.md
      - frameworks.md
      - costs.md
      - command.md
      - files.md
      - modules.md
      - helpers.md
      - tables.md
      - profiles.md
      - editing.md
      - editing-in-jax.md
      - comparing.md
      - executables.md
      - hlo-text.md
      - writing-for-old-xla.md
  - Reference for the tools:
      - api/xla_protos.hlo.md
      - api/xla_protos.costs.md
      - api/xla_protos.executables.md
      - api/xla_protos.memory.md
      - api/xla_protos.literals.md
      - api/xla_protos.passes.md
      - api/xla_protos.profiles.md
  - Project: [performance.md, CHANGELOG.md, CONTRIBUTING.md]
