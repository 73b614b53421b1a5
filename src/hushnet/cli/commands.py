"""The commands that mirror the Python interface."""

import dataclasses
import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from hushnet import compiler
from hushnet.cli import options
from hushnet.cli.array_files import check_output_name, read_arrays, write_outputs
from hushnet.client import Client
from hushnet.errors import InputError, warn
from hushnet.ir.graph import input_name
from hushnet.program import load
from hushnet.records import ClientRecord
from hushnet.runtime import container, units
from hushnet.runtime.files import replacing
from hushnet.server import Means
from hushnet.targets import Encrypted

_CLIENT, _KEYS = Path("client"), Path("keys.hush")
_Output = Annotated[Path, typer.Option("--output", "-o", help="The file to write.")]


def _input_names(record: ClientRecord) -> list[str]:
    return [input_name(node) for node in record.before.graph.inputs]


def _announce(path: Path) -> None:
    if path.is_file():
        print(f"Wrote {path} ({units.size(path.stat().st_size)}).", file=sys.stderr)


def compile(
    model: Annotated[Path, typer.Argument(help="An ONNX file.")],
    calibration: Annotated[
        list[str],
        typer.Argument(help="Typical inputs, as for `run`; the first axis counts samples."),
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="By default, the model's name with .hush.")
    ] = None,
    scheme: Annotated[str, typer.Option(help="tfhe or auto.")] = "auto",
    bits: Annotated[
        int | None, typer.Option(help="By default, the fewest that meet --max-error.")
    ] = None,
    max_error: Annotated[float, typer.Option(help="Relative L2 error against the model.")] = 0.03,
    exact: Annotated[
        bool, typer.Option("--exact", help="Give the same result, bit for bit, on every run.")
    ] = False,
    failure_probability: Annotated[
        str, typer.Option(help="With --exact, of each lookup.")
    ] = "2^-128",
    public: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=FILE", help="Fix an input now, in the clear. May be repeated."),
    ] = None,
) -> None:
    """Compile an ONNX model into a program."""
    from hushnet.frontends.onnx.model import input_names  # ONNX is slow to import.

    probability = options.parse_probability(failure_probability)
    target = Encrypted(
        scheme=scheme, bits=bits, max_error=max_error, exact=exact, failure_probability=probability
    )
    if not all("=" in pair for pair in public or []):
        raise InputError("--public takes NAME=FILE, as in --public edge_index=edges.npy.")
    files = dict(pair.split("=", 1) for pair in public or [])
    fixed = {name: read_arrays([file], [name])[0] for name, file in files.items()}
    samples = read_arrays(calibration, input_names(model, fixed))
    output = output or model.with_suffix(".hush")
    options.check_destination(output, model, *calibration, *files.values())
    program = compiler.compile(model, tuple(samples), target, public=fixed)
    program.save(output)
    print(program.report())
    _announce(output)


def inspect(
    program: options.ProgramFile,
    as_json: Annotated[bool, typer.Option("--json", help="Print the cost as JSON.")] = False,
) -> None:
    """Show where each layer runs, and the cost."""
    loaded = load(program)
    print(json.dumps(dataclasses.asdict(loaded.cost), indent=2) if as_json else loaded.report())


def run(
    program: options.ProgramFile,
    inputs: options.InputFiles,
    output: options.ResultFile = None,
    simulate: Annotated[
        bool, typer.Option("--simulate", help="In the clear, with a real run's noise.")
    ] = False,
    client: Annotated[
        Path | None, typer.Option(help="A folder from `keygen`. By default, new keys.")
    ] = None,
    threads: options.Threads = None,
    memory: options.Memory = None,
    workdir: options.Workdir = None,
    cluster: options.Cluster = None,
) -> None:
    """Encrypt, evaluate and decrypt, all on this machine."""
    loaded = load(program)
    check_output_name(output, len(loaded._ends.after.outputs))
    options.check_destination(output, program, *inputs)
    arrays = read_arrays(inputs, _input_names(loaded._ends))
    if simulate:
        write_outputs(loaded.simulate(*arrays), output)
    else:
        holder, limit = Client.load(client) if client else None, options.parse_size(memory)
        if workdir and not client:
            warn("Without --client the keys are lost with this process, so the run can't resume.")
        outputs = loaded.run(
            *arrays, client=holder, threads=threads, memory=limit, workdir=workdir, cluster=cluster
        )
        write_outputs(outputs, output)


def keygen(
    program: options.ProgramFile,
    client: options.ClientFolder = _CLIENT,
    keys: options.KeysFile = _KEYS,
) -> None:
    """Make a secret key, and evaluation keys for the server."""
    loaded = load(program)
    options.check_destination(keys, program, client)
    holder = loaded.client()
    if (client / "secret.hush").is_file():
        saved = Client.load(client)
        if saved._record.program_id == loaded._ends.program_id:
            print(f"Keeping the secret key that is in {client}.", file=sys.stderr)
            holder = saved
    holder.save(client)
    holder.save_evaluation_keys(keys)
    print(f"The secret key is in {client}. Never send that folder to the server.", file=sys.stderr)
    _announce(keys)


def encrypt(
    inputs: options.InputFiles,
    client: options.ClientFolder = _CLIENT,
    output: _Output = Path("request.hush"),
) -> None:
    """Encrypt inputs into a request."""
    holder = Client.load(client)
    options.check_destination(output, client, *inputs)
    arrays = read_arrays(inputs, _input_names(holder._record))
    with replacing(output) as file:
        file.write(holder.encrypt(*arrays))
    _announce(output)


def evaluate(
    program: options.ProgramFile,
    request: Annotated[Path, typer.Argument(help="A file from `encrypt`.")],
    keys: options.KeysFile = _KEYS,
    output: _Output = Path("reply.hush"),
    threads: options.Threads = None,
    memory: options.Memory = None,
    workdir: options.Workdir = None,
    cluster: options.Cluster = None,
) -> None:
    """Compute a reply from a request, without the secret key."""
    options.check_destination(output, program, request, keys)
    means = Means(threads, options.parse_size(memory), workdir, cluster)
    with load(program)._evaluated(request, keys, means) as reply:
        container.write(output, "reply", lambda: reply)
    _announce(output)


def decrypt(
    reply: Annotated[Path, typer.Argument(help="A file from `evaluate`.")],
    client: options.ClientFolder = _CLIENT,
    output: options.ResultFile = None,
) -> None:
    """Decrypt a reply into the model's outputs."""
    holder = Client.load(client)
    check_output_name(output, len(holder._record.after.outputs))
    options.check_destination(output, reply)
    write_outputs(holder.decrypt(reply), output)
