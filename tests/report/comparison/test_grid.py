from fl_fair.report.comparison.table import Grid


def one_cell(text, form):
    return getattr(Grid(["name", "x"], [[text, "1 ± 2"]], labels=1), form)()


def test_latex_keeps_text_as_text():
    lines = one_cell(r"[a]_b & 5% \input{x} ~^$#<", "latex").splitlines()
    assert lines[0] == r"\begin{tabular}{lr}"
    assert lines[4] == (
        r"{[}a{]}\_b \& 5\% \textbackslash{}input\{x\} "
        r"\textasciitilde{}\textasciicircum{}\$\#$<$ & 1 $\pm$ 2 \\"
    )


def test_markdown_keeps_text_as_text():
    line = one_cell("a|b <i> *c* _d_ e_f [g](h)\n", "markdown").splitlines()[2]
    assert line == r"| a\|b \<i\> \*c\* \_d\_ e_f \[g\](h)\\n | 1 ± 2 |"


def test_the_terminal_gets_no_control_characters_and_wide_ones_line_up():
    assert one_cell("\x1b[2J", "text").splitlines()[2] == r"\x1b[2J  1 ± 2"
    assert one_cell("東京都", "text").splitlines() == [
        "name        x",
        "------  -----",
        "東京都  1 ± 2",
    ]
