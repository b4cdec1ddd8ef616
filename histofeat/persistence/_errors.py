"""The causes for which a model cannot be read, which `save` and `load` report differently."""


class UntrustedNamesError(Exception):
    """The archive uses the classes and functions in `names`, which are not trusted."""

    def __init__(self, names: list[str]) -> None:
        super().__init__(", ".join(names))
        self.names = names


class RestoreError(Exception):
    """An instance of the class `class_name` cannot be constructed or migrated."""

    def __init__(self, class_name: str, cause: object) -> None:
        super().__init__(f"{class_name} cannot be restored ({cause!s:.200})")
