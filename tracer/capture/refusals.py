"""Finds, in libbpf's log of a failed load, the program and the field or instruction that was refused."""

import re

WARNING = 0  # enum libbpf_print_level
PROGRAM = re.compile(r"prog '(\w+)': (?:BPF program load failed|failed to)|failed to load program '(\w+)'")
VERIFIER_LOG = re.compile(r"-- BEGIN (?:PROG LOAD|DUMP) LOG -+\n(.*?)^[^\n]*-- END", re.S | re.M)
FIELD = r"\[\d+\] (?:struct |union )?(\S+)"
MISSING_FIELD = re.compile(rf"failed to resolve CO-RE relocation <\w+> {FIELD}")
INSTRUCTION = re.compile(r"^(\d+): \([0-9a-f]{2}\) ([^;\n]*)", re.M)
SOURCE_LINE = re.compile(r"^; (.+)", re.M)
STATISTICS = ("processed ", "verification time", "stack depth", "libbpf:")
POISON = "#195896080"  # the helper that libbpf calls in place of a read that it cannot relocate


def _poisoned_field(details: str, program: str, instruction: str) -> str | None:
    """Before 0.8, libbpf names it only among its debugging messages."""
    relocation = rf"prog '{program}': relo #(\d+): kind <\w+> \(\d+\), spec is {FIELD}"
    poisoning = rf"prog '{program}': relo #(\d+): substituting insn #{instruction} "
    poisoned = re.search(poisoning, details)
    return dict(re.findall(relocation, details)).get(poisoned[1]) if poisoned else None


def _from_verifier(log: str, details: str, program: str) -> str:
    complaint = next((line for line in reversed(log.splitlines()) if line and not line.startswith(STATISTICS)), "")
    if not (instructions := INSTRUCTION.findall(log)):
        return complaint
    (number, instruction), named = instructions[-1], MISSING_FIELD.search(log)
    if field := named[1] if named else _poisoned_field(details, program, number):
        return f"it has no field {re.sub(r'___[a-z_]+', '', field)}"
    source = "".join(f" near `{line.strip()}`" for line in SOURCE_LINE.findall(log)[-1:])
    if POISON in complaint:
        return f"it has no field for instruction {number}{source}"
    return f"{complaint}, at instruction {number} `{instruction.strip()}`{source}"


def explain(messages: list[tuple[int, str]], fallback_program: str, fallback_reason: str) -> str:
    """For example: the kernel refused sched_switch (it has no field task_struct.on_rq)."""
    warnings = "".join(text for level, text in messages if level == WARNING)
    named, verified = PROGRAM.search(warnings), VERIFIER_LOG.search(warnings)
    program = (named[1] or named[2]) if named else fallback_program
    reason = verified and _from_verifier(verified[1], "".join(text for _, text in messages), program)
    # Where the verifier never ran, libbpf's first complaint is the one about the cause.
    causes = [line.removeprefix("libbpf: ") for line in warnings.splitlines() if re.search("(?i)failed|error", line)]
    return f"the kernel refused {program} ({reason or next(iter(causes), fallback_reason)})"
