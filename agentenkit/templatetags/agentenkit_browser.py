from django import template

from agentenkit.ui.views import browser_tools

register = template.Library()

register.simple_tag(browser_tools.facts_of, name="agent_call_facts")
