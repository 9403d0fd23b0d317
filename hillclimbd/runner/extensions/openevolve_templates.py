"""Translating the user message in an OpenEvolve template folder into our `opening.j2`."""

import json
import string
from pathlib import Path

from hillclimb_client.protocol.errors import InvalidArgument
from hillclimbd.runner.problems.formats.openevolve_config import USER_TEMPLATES
from hillclimbd.runner.problems.reading import read_text

_PLACEHOLDERS = {
    "metrics": "{% if parent and parent.replicate %}{{ parent.replicate.metrics }}{% endif %}",
    "fitness_score": '{{ "none yet" if not parent or parent.score is none else parent.score }}',
    "feature_coords": "{{ parent.metrics if parent and parent.metrics else 'none' }}",
    "feature_dimensions": "{{ (parent.metrics if parent else ()) | join(', ') or 'none' }}",
    "improvement_areas": "{{ instruction or operator }}",
    "evolution_history": '{% include "progress.j2" %}',
    "current_program": 'See "Your files" below.',
    "language": "{{ problem.solution[0].rpartition('.')[2] | replace('py', 'python') }}",
    # These are part of the parent's feedback.
    "artifacts": "",
}


def translate(folder: Path) -> dict[str, str]:
    if not (path := next(filter(Path.is_file, (folder / name for name in USER_TEMPLATES)), None)):
        return {}
    try:
        pieces = list(string.Formatter().parse(read_text(path)))
    except ValueError as fault:
        raise InvalidArgument(f"{path}: {fault}. Write a plain brace twice.") from None
    names = [name for _, name, _, _ in pieces if name is not None]
    if unknown := [name for name in names if name not in _PLACEHOLDERS]:
        raise InvalidArgument(
            f"{path}: there is no variable {{{unknown[0]}}}. There are: {', '.join(_PLACEHOLDERS)}."
        )
    # As string constants, its own texts hold no syntax of ours.
    body = "".join(
        f"{{{{ {json.dumps(text, ensure_ascii=False)} }}}}{_PLACEHOLDERS[name] if name else ''}"
        for text, name, _, _ in pieces
    )
    history = "" if "evolution_history" in names else _PLACEHOLDERS["evolution_history"]
    head = "{{ problem.description }}\n\n{{ problem.contract }}\n\n"
    return {"opening.j2": f'{head}{body}{{{{ "" }}}}\n\n{{% include "steering.j2" %}}\n{history}'}
