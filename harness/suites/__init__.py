"""The bundled suites. The core knows them only through this manifest, and they use only the public API."""

# It has the shape of `[tool.harness]` in a project's pyproject.toml; see docs/extending.md.
# It is Python so that `harness --help` has no TOML parser to import.
MANIFEST = {
    "suites": {
        "godot": "harness.suites.godot.suite:suite",
        "oracle-inject": "harness.suites.oracle.inject:suite",
        "oracle-eval": "harness.suites.oracle.evaluate:suite",
        "paraphrase": "harness.suites.paraphrase.suite:suite",
        "paraphrase-variants": "harness.suites.paraphrase.variants:suite",
        "paraphrase-expand": "harness.suites.paraphrase.expansion:suite",
        "help-desk": "harness.suites.help_desk.suite:suite",
    },
    "views": ["godot/views.sql", "oracle/views.sql", "paraphrase/views.sql"],
    "labels": ["oracle_labels", "paraphrase_labels"],
    "commands": {
        "godot": {
            "function": "harness.suites.godot.command:godot",
            "help": "Check GDScript files with the engines, without a model.",
        },
        "variants": {"function": "harness.suites.paraphrase.command:variants", "help": "Diagnose a paraphrase run."},
    },
    "demos": {
        "godot": {
            "suite": "godot",
            "cassettes": ["godot", "godot-no-gates"],
            "then": ["matrix demo-godot", "diff demo-godot demo-godot-no-gates"],
        },
        "agent": {
            "suite": "help-desk",
            "cassettes": ["agent"],
            "then": [
                "show demo-agent printer",
                "sql 'SELECT kind, recorded_value, new_value FROM renamings "
                "WHERE run_id = (SELECT arg_max(run_id, started_at) FROM runs)'",
            ],
        },
        "oracle-inject": {"suite": "oracle-inject", "cassettes": ["oracle-inject"]},
        "oracle-eval": {"suite": "oracle-eval", "cassettes": ["oracle-eval"]},
        "paraphrase": {
            "suite": "paraphrase",
            "cassettes": ["paraphrase", "paraphrase-expanded"],
            "then": ["variants demo-paraphrase", "diff demo-paraphrase demo-paraphrase-expanded"],
        },
    },
    "optional_tools": {
        "GODOT3_BIN": "harness.suites.godot.engines:GODOT3",
        "GODOT4_BIN": "harness.suites.godot.engines:GODOT4",
    },
}
