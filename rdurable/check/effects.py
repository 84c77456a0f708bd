"""Calls whose result or effect would differ on replay."""

import ast
import re
from collections.abc import Iterator

from rdurable.check.reach import Code

_HTTP = r"(get|post|put|patch|delete|head|options|request|stream|send)"

# Rule, what the call does, the fix, and a pattern for the call as Names.dotted spells it.
# Only calls that surely have the effect are listed: httpx.URL() or Random(seed) is harmless.
_EFFECTS = [
    (
        "clock",
        "reads the clock, which will have moved by the next replay",
        "Use ctx.now().",
        r"""time\.(time|monotonic|perf_counter|process_time)(_ns)?\(\)
        | time\.(localtime|gmtime|ctime|asctime)\(\)
        | (datetime\.date(time)?|arrow|pendulum|django\.utils\.timezone)
          \.(now|utcnow|today)\(\.*\)""",
    ),
    (
        "clock",
        "blocks the whole worker, and does so again on every replay",
        'Use await ctx.sleep("30s"), with your duration.',
        r"time\.sleep\(\.*\)",
    ),
    ("random", "gives another id on every replay", "Use ctx.uuid4().", r"uuid\.uuid[1467]\(\.*\)"),
    (
        "random",
        "gives another value on every replay",
        "Use ctx.random() or random.Random(ctx.random()); make secrets in a step.",
        r"""random\.([a-z_]+\(\.*\)|Random\(\)|SystemRandom\(\)) | os\.urandom\(\.*\)
        | secrets\.(token_\w+|choice|randbelow|randbits|SystemRandom)\(\.*\)
        | numpy\.random\.((rand\w*|choice|shuffle|normal|uniform)\(\.*\)|default_rng\(\))""",
    ),
    (
        "environment",
        "reads the worker's environment, and a replay may run on another worker",
        "Read it in a step, or pass it in the workflow's input.",
        r"""os\.environb? | pathlib\.Path\.(cwd|home)\(\)
        | (os\.(getenv|getcwd|getpid|getlogin|cpu_count|uname) | socket\.(gethostname|getfqdn)
          | platform\.node | getpass\.getuser)\(\.*\)""",
    ),
    (
        "io",
        "does I/O or starts a thread outside a step, so no result is recorded for replay",
        "Move it into a function and run that with await ctx.step(fn, ...).",
        rf"""( builtins\.(open|input) | (io|os|gzip|bz2|lzma|tarfile)\.open
        | os\.(system|popen|remove|unlink|rename|replace|mkdir|makedirs|rmdir|listdir|scandir|walk
              |stat|chmod|path\.(exists|isfile|isdir|getsize|getmtime))
        | pathlib\.Path\(\.*\)\.(open|(read|write)_(text|bytes)|exists|is_file|is_dir|stat|iterdir|r?glob
              |mkdir|rmdir|touch|unlink|rename)
        | shutil\.(copy\w*|move|rmtree) | glob\.i?glob | tempfile\.(mk\w+|\w*Temporary\w+)
        | subprocess\.(run|call|check_call|check_output|getoutput|Popen)
        | socket\.(socket|create_connection|getaddrinfo|gethostbyname)
        | urllib\.request\.url(open|retrieve) | smtplib\.SMTP(_SSL)?
        | (requests|httpx|aiohttp)(\.(Session|Client|AsyncClient|ClientSession)\(\.*\))?\.{_HTTP}
        | (sqlite3|psycopg2?|asyncpg|pymysql)\.connect | aiofiles\.open
        | (boto3\.client|redis(\.asyncio)?\.(Redis|from_url|Redis\.from_url))\(\.*\)\.\w+
        | asyncio\.(to_thread|open_connection|create_subprocess_\w+
              |get_(running|event)_loop\(\)\.run_in_executor)
        | threading\.Thread\(\.*\)\.start | concurrent\.futures\.\w+Executor\(\.*\)\.(submit|map)
        )\(\.*\)""",
    ),
]


def effects(code: Code, node: ast.AST) -> Iterator[tuple[str, str, str]]:
    if not isinstance(node, ast.Call | ast.Attribute | ast.Name):
        return
    spelled = code.dotted(node)
    # A name that holds the result of a call, such as a module's constant, calls nothing.
    if spelled.endswith(")") and not isinstance(node, ast.Call):
        return
    for rule, does, fix, pattern in _EFFECTS:
        if re.fullmatch(pattern, spelled, re.VERBOSE):
            yield rule, f"{spelled.removeprefix('builtins.')} {does}.", fix
