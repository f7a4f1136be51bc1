from django.apps import AppConfig


class RecordsConfig(AppConfig):
    name = "agentenkit.contrib.records"
    # A host may well have an app named "records".
    label = "agentenkit_records"
