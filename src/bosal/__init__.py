"""Bosal: a local LLM engine for CPUs. Start with `bosal.load`."""

from importlib import import_module

TYPE_CHECKING = False  # importing `typing` would cost more than the rest of this file

if TYPE_CHECKING:
    from bosal.api.loading import info as info
    from bosal.api.loading import load as load
    from bosal.api.model import Model as Model
    from bosal.api.perplexity import Perplexity as Perplexity
    from bosal.api.session import Session as Session
    from bosal.api.session_file import SavedSession as SavedSession
    from bosal.api.session_file import read_session as read_session
    from bosal.api.session_file import update_session as update_session
    from bosal.api.stream import Stream as Stream
    from bosal.errors import BosalError as BosalError
    from bosal.errors import ContextExceeded as ContextExceeded
    from bosal.errors import InvalidModel as InvalidModel
    from bosal.errors import InvalidRequest as InvalidRequest
    from bosal.errors import InvalidSession as InvalidSession
    from bosal.errors import ModelClosed as ModelClosed
    from bosal.errors import ModelNotFound as ModelNotFound
    from bosal.errors import QueueFull as QueueFull
    from bosal.events import Completion as Completion
    from bosal.events import Done as Done
    from bosal.events import Event as Event
    from bosal.events import Failed as Failed
    from bosal.events import Token as Token
    from bosal.export.models import export_model as export_model
    from bosal.request import Request as Request
else:
    # Each name is imported on first use, so that `import bosal` is instant.
    _NAMES = {
        "api.loading": "info load",
        "api.model": "Model",
        "api.perplexity": "Perplexity",
        "api.session": "Session",
        "api.session_file": "SavedSession read_session update_session",
        "api.stream": "Stream",
        "errors": "BosalError ContextExceeded InvalidModel InvalidRequest InvalidSession ModelClosed ModelNotFound "
        "QueueFull",
        "events": "Completion Done Event Failed Token",
        "export.models": "export_model",
        "request": "Request",
    }
    _MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}
    __all__ = list(_MODULES)

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'bosal' has no attribute {name!r}")
        return getattr(import_module(f"bosal.{_MODULES[name]}"), name)

    def __dir__():
        return [*globals(), *_MODULES]
