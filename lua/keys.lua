-- Every key, channel and kind of timer. No other file can see the namespace's prefix, and docs/storage.md
-- must list all of them.
local NAMESPACE = KEYS[1]:sub(1, -#'meta' - 1)

-- One that ends in a colon takes the part that its comment names: `keys.run .. id`. The linker writes each
-- where it is used, after NAMESPACE.
local keys = {
  namespace = '', -- only for the audit and `blobs gc`, which scan all keys

  -- Namespace
  meta = 'meta',
  workflows = 'workflows',
  schedules = 'schedules',
  timers = 'timers',
  expiries = 'expiries',
  sweeps = 'sweeps',
  sender = 'sender:', -- <id>
  collection = 'collection',
  moved_blobs = 'moved',
  renamed = 'renamed',
  ingest = 'ingest',
  rejected = 'ingest:rejected',

  -- Runs
  run = 'run:', -- <id>
  data = 'data:', -- <id>
  names = 'names',
  tag = 'tag:', -- <tag>
  logs = 'logs:', -- <id>
  children = 'children:', -- <id>
  attached = 'attached:', -- <id>
  orphans = 'orphans:', -- <job>
  removed = 'removed:', -- <bucket>
  replaced = 'replaced:', -- <incarnation>:<id>
  minted = 'hooks',
  minted_by = 'hooks:', -- <id>

  -- Archive
  unarchived = 'unarchived',
  aside = 'aside:', -- <run's stamp>:<part>

  -- Workers
  leases = 'leases',
  worker = 'worker:', -- <id>
  owned = 'owned:', -- <worker>
  serving = 'serving:', -- <workflow>
  ready = 'ready:', -- <queue>
  backlog = 'backlog',
  turns = 'turns:', -- <key of a line>
  pool = 'pool:', -- <pool>
  pools = 'pools:', -- <workflow>
  heads = 'heads:', -- <need>|<pool>
  vacant = 'vacant:', -- <need>|<pool>
  inbox = 'inbox:', -- <id>
  sealed_inbox = 'sealed:', -- <id>
  clock = 'clock',

  -- Signals
  waiters = 'waiters:', -- <token>
  signals = 'signals:', -- <token>
  perishable = 'perishable',
  tokens = 'tokens',
  reserved = 'reserved:', -- <id>

  -- Requests
  callers = 'callers:', -- <id>
  unanswered = 'unanswered:', -- <id>

  -- Events
  shapes = 'shapes:', -- <event>
  events = 'events:', -- <event>
  index = 'index:', -- <event>
  buffered = 'buffered',
  pending = 'pending:', -- <event>
  promised = 'promised',
  recipients = 'recipients:', -- <stamp>
  missed = 'missed:', -- <id>
  triggers = 'triggers:', -- <event>
  window = 'window:', -- <pair>

  -- Streams
  streams = 'streams:', -- <run's stamp><id>
  stream = 'stream:', -- <run's stamp><pair of run id and name>
  emitters = 'emitters:', -- <run's stamp><id>

  -- Partitions
  outbox = 'outbox:', -- <partition>
  outboxes = 'outboxes',
  received = 'received',
  ties = 'ties:', -- <partition>
  relayed = 'relayed',

  -- Limits
  limits = 'limits',
  limit = 'limit:', -- <key>
  grants = 'grants:', -- <key>
  stack = 'stack:', -- <stack>
  holds = 'holds:', -- <id>
}

function keys.journal(run, generation)
  return NAMESPACE .. 'journal:' .. digits[generation or run.generation] .. ':' .. run.id
end

function keys.open(run, generation)
  return NAMESPACE .. 'open:' .. digits[generation or run.generation] .. ':' .. run.id
end

function keys.returning(run, generation)
  return NAMESPACE .. 'returning:' .. digits[generation] .. ':' .. run.id
end

function keys.runs(status, workflow)
  return NAMESPACE .. 'runs:' .. status .. ':' .. workflow
end

-- How the name of each kind of timer starts. The rest, which the comment describes, is the argument of
-- `fire.<kind>`. The letters are stored, so they never change.
local TIMER = {
  expire_answer = 'a|', -- <run's stamp><key><run id>: a request's answer has been kept long enough
  end_budget = 'b|', -- <run id>: its wall-clock budget is spent
  cancel_orphans = 'c|', -- <job>: cancel the children of a run that ended
  tidy = 'd|', -- a dedupe id, `removed:<bucket>`, `vacant:<need>|<pool>` or `recipients:<stamp><cursor>`
  drain_event_tasks = 'e|', -- <event>: work through its queued tasks
  close_window = 'g|', -- <pair of workflow and event>: a debounce or batch is over
  reconcile = 'j|', -- <partition>|<stage>|<cursor>, or `all`: mend what a failover has lost
  take_ticks = 'k|', -- <workflow>: its schedule's next tick
  serve_limit = 'l|', -- <key>: grant slots; or |<run id>: free the slots of that run
  match_signals = 'm|', -- <token>: pair its buffered signals with its waiters
  drop_replaced = 'n|', -- <incarnation>:<run id>: nobody still waits for that earlier run
  close_generation = 'o|', -- <generation>|<run id>: abandon what it left open
  take_over = 'p|', -- <worker>: hand on its runs
  tell_callers = 'q|', -- <pair of key and run id>: tell them how a request ended
  remove_run = 'r|', -- <run id>: its retention is over
  expire_signal = 's|', -- <list item><token>: its ttl is over
  start_run = 't|', -- <run id>: its delay is over
  remove_limit = 'u|', -- <key>: nothing uses it any more
  expire_event = 'v|', -- <stamp><event>: it was buffered for too long
  wake_wait = 'w|', -- <reference>: a sleep, timeout or backoff is over
  sweep_streams = 'x|', -- <run's stamp><id>: remove its streams if it is gone
}
