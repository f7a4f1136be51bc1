from agentenkit import Agent, RunContext, tool
from people.models import Person


@tool(atomic=True, approval="people.change_person")
def give_credit(ctx: RunContext, amount: int) -> str:
    """Add to the customer's credit."""
    ctx.subject.credit += amount
    ctx.subject.save()
    return f"Approved by {ctx.approved_by}."


class Clerk(Agent):
    name = "clerk"
    access = "users"
    tools = [give_credit]


class Auditor(Agent):
    name = "auditor"
    subject_model = Person
