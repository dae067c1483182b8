"""What is changed in a template's tree before it is compiled."""

from typing import Any

from jinja2 import nodes
from jinja2.visitor import NodeTransformer

from bosal.text.chat.controls import Controls


class Rewriter(NodeTransformer):
    """Marks the control tokens in literals, and routes through the budget each step for which Jinja has no hook."""

    def __init__(self, controls: Controls) -> None:
        self._controls = controls
        self.names: set[str] = set()  # of the variables that the template mentions

    def visit(self, node: nodes.Node, *arguments: Any, **keywords: Any) -> Any:
        self.generic_visit(node)
        match node:
            case nodes.Name():
                self.names.add(node.name)
            case nodes.Const(value=str()):
                node.value = self._controls.mark_literal(node.value)
            case nodes.TemplateData():
                node.data = self._controls.mark_literal(node.data)
            case nodes.For():
                _end_early(node)
                node.iter = _through("_each", node.iter)
            case nodes.Concat():
                return _through("_joined", nodes.List(node.nodes, lineno=node.lineno))
            case nodes.Call() | nodes.Filter() | nodes.Test() if node.dyn_args:
                node.dyn_args = _through("_gathered", node.dyn_args)
            case nodes.Getitem(arg=nodes.Slice()):
                return _through("_sliced", node)
            case nodes.Compare(ops=[nodes.Operand(op="eq" | "ne", expr=nodes.Const())]) | nodes.Tuple(ctx="store"):
                pass
            case nodes.Compare() | nodes.Dict():
                return _through("_kept", node)
            case nodes.List() | nodes.Tuple() if not all(isinstance(item, nodes.Const) for item in node.items):
                return _through("_kept", node)
        return node


def _through(name: str, node: nodes.Node) -> nodes.Expr:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


def _end_early(loop: nodes.For) -> None:
    """Gemma 4's template searches the conversation for each message, and has a flag where it could `break`.

    Once the flag skips the whole body, nothing is left that could reset it.
    """
    match loop:
        case nodes.For(
            target=nodes.Name(name=target),
            iter=nodes.Call(node=nodes.Name(name="range")),
            body=[nodes.If() as branch],
            else_=[],
            test=None,
        ):
            match branch:
                case nodes.If(test=nodes.Not(node=nodes.Getattr(node=nodes.Name(name=flags))), elif_=[], else_=[]):
                    idle = branch.else_
                case nodes.If(test=nodes.Getattr(node=nodes.Name(name=flags)), body=[]):
                    idle = branch.body
                case _:
                    return
            if flags not in (target, "loop"):
                idle.append(nodes.Break(lineno=loop.lineno))
