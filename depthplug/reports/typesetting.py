"""Tables as Markdown, LaTeX or CSV, in which a user's text stays text."""

import re

from tabulate import tabulate

_LATEX = {
    **{one: f"\\{one}" for one in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{one: f"${one}$" for one in "<>|"},
    **{one: f"{{{one}}}" for one in "[]*"},  # which would be options of the \\ before them
    **{"±": r"$\pm$", "×": r"$\times$", "→": r"$\to$", "−": "$-$", "√": r"$\surd$"},
    **{"ω": r"$\omega$", "γ": r"$\gamma$", "λ": r"$\lambda$", "σ": r"$\sigma$"},
}


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_|<\[]", r"\\\g<0>", text)


def markdown(title: str, head: list[str], rows: list[list[str]]) -> str:
    head, *rows = ([escape_markdown(one) for one in row] for row in (head, *rows))
    body = tabulate(rows, head, tablefmt="github", disable_numparse=True)
    return f"**{escape_markdown(title)}**\n\n{body}"


def escape_latex(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))


def latex(title: str, head: list[str], rows: list[list[str]]) -> str:
    head, *rows = ([escape_latex(one) for one in row] for row in (head, *rows))
    body = tabulate(rows, head, tablefmt="latex_raw", disable_numparse=True)
    caption = f"\\caption{{{escape_latex(title)}}}"
    return "\n".join([r"\begin{table}", r"\centering\small", caption, body, r"\end{table}"])


def escape_csv(text: str) -> str:
    """A spreadsheet would take some first characters for a formula."""
    return re.sub(r"^(?=[=+\-@\t\r])", "'", text)
