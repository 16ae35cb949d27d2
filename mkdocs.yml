site_name: latchwork
theme:
  name: material
  font: false
validation:
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: true
            show_source: false
nav:
  - index.md
  - tutorial.md
  - Using it: [messages.md, keys.md, outcomes.md, cron.md, schedules.md, locks.md, workers.md, outbox.md, django.md, testing.md, celery.md, spring.md]
  - Running it: [production.md, deployment.md, operations.md, cli.md, dashboard.md]
  - Choosing it: [performance.md, comparison.md]
  - Reference: [api.md, architecture.md, storage.md]
