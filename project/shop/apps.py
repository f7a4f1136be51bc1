from django.apps import AppConfig


class ShopConfig(AppConfig):
    name = "project.shop"

    def ready(self) -> None:
        from agentenkit import mail, signals
        from agentenkit.actions.data import delete_threads_with
        from agentenkit.conf import config

        delete_threads_with(self.get_model("Order"))
        if config().site_url:
            signals.input_requested.connect(mail.email_approvers)
            signals.person_needed.connect(mail.email_operators)
