-- Every key, channel and kind of timer. No other file can see the namespace's prefix, and docs/storage.md
-- must list all of them.
local NAMESPACE = KEYS[1]:sub(1, -#'meta' - 1)

-- One that ends in a colon takes the part that its comment names: `keys.run .. id`. These are texts and
-- not functions because this file runs on every call, and texts are cheaper to define.
local keys = {
  namespace = NAMESPACE, -- only for the audit, which scans all keys

  -- Namespace
  meta = NAMESPACE .. 'meta',
  workflows = NAMESPACE .. 'workflows',
  schedules = NAMESPACE .. 'schedules',
  timers = NAMESPACE .. 'timers',
  expiries = NAMESPACE .. 'expiries',
  sender = NAMESPACE .. 'sender:', -- <id>
  ingest = NAMESPACE .. 'ingest',
  rejected = NAMESPACE .. 'ingest:rejected',

  -- Runs
  run = NAMESPACE .. 'run:', -- <id>
  data = NAMESPACE .. 'data:', -- <id>
  names = NAMESPACE .. 'names',
  tag = NAMESPACE .. 'tag:', -- <tag>
  logs = NAMESPACE .. 'logs:', -- <id>
  children = NAMESPACE .. 'children:', -- <id>
  attached = NAMESPACE .. 'attached:', -- <id>
  orphans = NAMESPACE .. 'orphans:', -- <job>
  removed = NAMESPACE .. 'removed:', -- <bucket>
  minted = NAMESPACE .. 'hooks',
  minted_by = NAMESPACE .. 'hooks:', -- <id>

  -- Workers
  leases = NAMESPACE .. 'leases',
  worker = NAMESPACE .. 'worker:', -- <id>
  owned = NAMESPACE .. 'owned:', -- <worker>
  serving = NAMESPACE .. 'serving:', -- <workflow>
  ready = NAMESPACE .. 'ready:', -- <queue>
  backlog = NAMESPACE .. 'backlog',
  inbox = NAMESPACE .. 'inbox:', -- <id>
  clock = NAMESPACE .. 'clock',

  -- Signals
  waiters = NAMESPACE .. 'waiters:', -- <token>
  signals = NAMESPACE .. 'signals:', -- <token>
  perishable = NAMESPACE .. 'perishable',
  tokens = NAMESPACE .. 'tokens',
  reserved = NAMESPACE .. 'reserved:', -- <id>

  -- Events
  shapes = NAMESPACE .. 'shapes:', -- <event>
  events = NAMESPACE .. 'events:', -- <event>
  index = NAMESPACE .. 'index:', -- <event>
  buffered = NAMESPACE .. 'buffered',
  pending = NAMESPACE .. 'pending:', -- <event>
  promised = NAMESPACE .. 'promised',
  recipients = NAMESPACE .. 'recipients:', -- <stamp>
  missed = NAMESPACE .. 'missed:', -- <id>
  triggers = NAMESPACE .. 'triggers:', -- <event>
  window = NAMESPACE .. 'window:', -- <pair>

  -- Limits
  limit = NAMESPACE .. 'limit:', -- <key>
  grants = NAMESPACE .. 'grants:', -- <key>
  holds = NAMESPACE .. 'holds:', -- <id>
}

function keys.journal(run, generation)
  return NAMESPACE .. 'journal:' .. digits[generation or run.generation] .. ':' .. run.id
end

function keys.open(run, generation)
  return NAMESPACE .. 'open:' .. digits[generation or run.generation] .. ':' .. run.id
end

function keys.runs(status, workflow)
  return NAMESPACE .. 'runs:' .. status .. ':' .. workflow
end

-- How the name of each kind of timer starts. The rest, which the comment describes, is the argument of
-- `fire.<kind>`. The letters are stored, so they never change.
local TIMER = {
  end_budget = 'b|', -- <run id>: its wall-clock budget is spent
  cancel_orphans = 'c|', -- <job>: cancel the children of a run that ended
  tidy = 'd|', -- a dedupe id, `removed:<bucket>` or `recipients:<stamp><cursor>`
  drain_event_tasks = 'e|', -- <event>: work through its queued tasks
  close_window = 'g|', -- <pair of workflow and event>: a debounce or batch is over
  take_ticks = 'k|', -- <workflow>: its schedule's next tick
  serve_limit = 'l|', -- <key>: grant slots; or |<run id>: free the slots of that run
  match_signals = 'm|', -- <token>: pair its buffered signals with its waiters
  close_generation = 'o|', -- <generation>|<run id>: abandon what it left open
  take_over = 'p|', -- <worker>: hand on its runs
  remove_run = 'r|', -- <run id>: its retention is over
  expire_signal = 's|', -- <list item><token>: its ttl is over
  start_run = 't|', -- <run id>: its delay is over
  remove_limit = 'u|', -- <key>: nothing uses it any more
  expire_event = 'v|', -- <stamp><event>: it was buffered for too long
  wake_wait = 'w|', -- <reference>: a sleep, timeout or backoff is over
}
