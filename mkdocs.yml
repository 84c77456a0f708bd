# `make docs` builds the site with Zensical. It first copies the README, the manual and the examples to
# docs_dir as they lie in the repository, so that the same links work in both places.
site_name: rdurable
docs_dir: .site/pages
site_dir: .site/html
use_directory_urls: false

# Each page is listed under its own first heading.
nav:
  - Start:
      - README.md
      - docs/tutorial.md
      - docs/glossary.md
      - docs/comparison.md
  - Guides:
      - docs/celery.md
      - docs/saga.md
      - docs/agent-backend.md
      - docs/django.md
  - Write a workflow:
      - docs/workflows.md
      - docs/steps.md
      - docs/tasks.md
      - docs/time.md
      - docs/values.md
      - docs/determinism.md
      - docs/middleware.md
      - docs/pydantic-ai.md
  - Send to it:
      - docs/signals.md
      - docs/events.md
      - docs/requests.md
      - docs/approvals.md
      - docs/ingest.md
  - Compose:
      - docs/children.md
      - docs/entities.md
      - docs/rollback.md
      - docs/limits.md
  - Start and steer runs:
      - docs/runs.md
      - docs/control.md
      - docs/retry.md
      - docs/finding.md
  - Test and deploy:
      - docs/testing.md
      - docs/deploys.md
      - docs/upgrading.md
      - docs/workers.md
      - docs/sharing.md
      - docs/settings.md
      - docs/production.md
      - docs/backup.md
      - docs/scaling-out.md
      - docs/bounds.md
  - Outgrow memory:
      - docs/blobs.md
      - docs/encryption.md
      - docs/archive.md
  - Watch:
      - docs/streams.md
      - docs/cli.md
      - docs/dashboard.md
      - docs/http.md
      - docs/telemetry.md
  - Look inside:
      - docs/api.md
      - docs/architecture.md
      - docs/storage.md
      - docs/benchmarks.md
      - docs/chaos.md
      - CONTRIBUTING.md

validation:
  invalid_links: true
  invalid_link_anchors: true

theme:
  font: false
  features: [content.code.copy, navigation.footer, search.highlight, toc.follow]

extra_css: [docs/site.css]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            # Private names, and those that are public only to the rest of the engine
            filters:
              - "!^_"
              - "!^(owned_runs|session|sessions|setup)$"
              - "!^(arguments|bind_item|definition|encode|encoded|fn|function|read_input|spec)$"
              - "!^(input_name|input_type|none_replaces_default|output_type|pauses_on_error|step_options)$"
            line_length: 100
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
            summary: {functions: true}
