from django import template

from agentenkit.ui import browser

register = template.Library()

register.simple_tag(browser.facts_of, name="agent_call_facts")
