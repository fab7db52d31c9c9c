"""mcm crds"""

from typing import Annotated

import typer

from mcm.api.crds import crd_texts


def crds(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME]...",
            help="orphanvms, guardedclusters, orphanpolicies, nodereadinessrules. Default: all.",
            show_default=False,
        ),
    ] = None,
) -> None:
    """Print mcm's CustomResourceDefinitions.

    \b
    Examples:
      mcm crds | kubectl apply -f -
      mcm crds orphanvms guardedclusters orphanpolicies | kubectl apply -f -
    """
    texts = crd_texts()
    if unknown := [name for name in names or () if name not in texts]:
        raise typer.BadParameter(f"{unknown[0]!r} is not one of {', '.join(texts)}")
    print("---\n".join(texts[name] for name in names or texts), end="")
