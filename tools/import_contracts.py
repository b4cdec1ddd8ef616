"""An import-linter contract that keeps each package's modules private to that package."""

from grimp import ImportGraph
from importlinter import Contract, ContractCheck, output


class PrivateModulesContract(Contract):
    """Forbids importing ``root.package.module`` from outside ``root.package``."""

    def check(self, graph: ImportGraph, verbose: bool) -> ContractCheck:
        """Collect the imports that cross a package boundary and bypass its ``__init__``."""
        violations = [
            f"{importer} -> {module}"
            for module in sorted(graph.modules)
            if module.count(".") > 1
            for importer in sorted(graph.find_modules_that_directly_import(module))
            if importer.split(".")[:2] != module.split(".")[:2]
        ]
        return ContractCheck(kept=not violations, metadata={"violations": violations})

    def render_broken_contract(self, check: ContractCheck) -> None:
        """Print each offending import."""
        for violation in check.metadata["violations"]:
            output.print_error(violation)
