from datetime import timedelta
from pathlib import Path
from typing import Any

from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import Group, Permission, User
from django.core.management import BaseCommand
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from agentenkit.contrib.evals import editing
from agentenkit.contrib.evals.models import Case
from agentenkit.embeddings import EmbeddingFailed
from project.shop.agents import Help
from project.shop.models import Article, Order

VIEW_SHOP = Q(content_type__app_label="shop", codename__startswith="view_")
CHANGE_ORDERS = Q(content_type__app_label="shop", codename="change_order")
EDIT_ARTICLES = Q(content_type__app_label="agentenkit_knowledge") | Q(
    content_type__app_label="shop", content_type__model="article"
)
RUN_AGENTS = Q(content_type__app_label__in=["agentenkit", "agentenkit_evals"])
GROUPS = {
    "Customers": Q(content_type__app_label="shop", codename="request_refund"),
    "Managers": Q(content_type__app_label="shop", codename="approve_refund") | VIEW_SHOP,
    "Developers": Q(content_type__app_label="shop", codename="change_question"),
    "Operators": RUN_AGENTS | VIEW_SHOP | CHANGE_ORDERS | EDIT_ARTICLES,
}
USERS = {
    "customer": "Customers",
    "other-customer": "Customers",
    "manager": "Managers",
    "developer": "Developers",
    "operator": "Operators",
}
# What customers are told.
NAMES = {"manager": "Sample Manager", "operator": "Sample Operator"}
# Number, customer, item, total, status, and days since it was placed.
ORDERS = [
    (1001, "customer", "Sample teapot", "48.00", Order.Status.DELIVERED, 21),
    (1002, "customer", "Sample armchair", "420.00", Order.Status.DELIVERED, 12),
    (1003, "customer", "Sample desk lamp", "75.50", Order.Status.SHIPPED, 3),
    (1004, "customer", "Sample wool blanket", "129.00", Order.Status.PACKING, 1),
    (1005, "other-customer", "Sample bicycle", "640.00", Order.Status.SHIPPED, 2),
    (994, "other-customer", "Sample bookshelf", "210.00", Order.Status.DELIVERED, 110),
    (995, "other-customer", "Sample rug", "180.00", Order.Status.DELIVERED, 79),
    (996, "other-customer", "Sample kettle", "39.00", Order.Status.DELIVERED, 48),
    (997, "other-customer", "Sample mirror", "95.00", Order.Status.SHIPPED, 14),
    (998, "other-customer", "Sample stool", "58.00", Order.Status.PACKING, 9),
]
# By order. Each was paid a week after its order was placed.
REFUNDS = {994: "60.00", 995: "90.00", 996: "39.00"}
DELIVERY = timedelta(days=5)
ARTICLES = Path(__file__).parents[2] / "articles"
CASES = Path(__file__).parents[2] / "cases.jsonl"
STAFF_ONLY = {"goodwill"}


class Command(BaseCommand):
    help = "Add the sample users, orders, help articles and cases that are missing."

    def handle(self, *args: Any, **options: Any) -> None:
        self.add_users_and_orders()
        self.add_articles()
        # Importing again would undo the operator's changes to them.
        if not Case.objects.filter(listed=True).exists():
            editing.import_cases(CASES.read_bytes(), "support")

    def add_articles(self) -> None:
        for file in sorted(ARTICLES.glob("*.md")):
            title, text = file.read_text().removeprefix("# ").split("\n\n", 1)
            fields = {"title": title, "text": text, "staff_only": file.stem in STAFF_ONLY}
            Article.objects.get_or_create(slug=file.stem, defaults=fields)
        # A worker would index them too, but perhaps not before the first question.
        try:
            Help().update_index()
        except EmbeddingFailed as error:
            self.stderr.write(f"The help articles are searched only by keywords until the embedder answers. {error}")

    @transaction.atomic
    def add_users_and_orders(self) -> None:
        for name, permissions in GROUPS.items():
            Group.objects.get_or_create(name=name)[0].permissions.add(*Permission.objects.filter(permissions))
        for username, group in USERS.items():
            fields = {
                "email": f"{username}@example.com",
                "password": make_password(None),
                "is_staff": group == "Operators",
                "first_name": NAMES.get(username, ""),
            }
            user, created = User.objects.get_or_create(username=username, defaults=fields)
            if created:
                user.groups.add(Group.objects.get(name=group))
        for number, username, item, total, status, age in ORDERS:
            placed_on = timezone.localdate() - timedelta(days=age)
            order, created = Order.objects.get_or_create(
                number=number,
                defaults={
                    "customer": User.objects.get(username=username),
                    "item": item,
                    "total": total,
                    "status": status,
                    "placed_on": placed_on,
                    "arrives_on": placed_on + DELIVERY,
                },
            )
            if created and number in REFUNDS:
                order.refunds.create(amount=REFUNDS[number], reason="Damaged in the post")
                order.refunds.update(created_at=timezone.now() - timedelta(days=age - 7))
