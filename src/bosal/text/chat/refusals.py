"""How a template fails. It stands apart so that Jinja is imported only when a template is needed."""

from bosal.errors import InvalidRequest

WITHOUT_TEMPLATE = "Complete plain text instead, with generate() or `bosal run --raw`."


class TemplateRefusal(InvalidRequest):
    """The template rejects, or fails on, one conversation."""
