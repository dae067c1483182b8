"""What a loaded model was made from. Each answer is worked out when first asked for, so loading pays for none."""

from functools import cached_property

from bosal.files.gguf import ModelFile
from bosal.plan.digest import plan_digest
from bosal.plan.ops import Plan


class Origin:
    def __init__(self, file: ModelFile, plan: Plan) -> None:
        self.file, self.plan = file, plan
        self.metadata = file.metadata
        self.name = file.metadata.string("general.name", file.path.stem)

    @property
    def fingerprint(self) -> str:
        return self.file.fingerprint

    @cached_property
    def arithmetic(self) -> str:
        """Differs wherever the same weights may give other numbers: in another release, or another plan."""
        from importlib.metadata import version

        return f"{version('bosal')} {plan_digest(self.plan)}"
