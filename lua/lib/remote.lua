-- A run's side of a journal entry that concerns something in another partition: a token, an event, a child,
-- an entity, a run that it asks, or a limit. The entry is begun there, by a shadow of the run (shadows.lua),
-- and that home alone decides how it ends.
--
-- The entry has `home`, and `asking`, a stamp that tells it from other entries that have had its name. Until the
-- outcome comes it also has `remote`: 'sent', and then 'open' once the home has it. It is voided as `lost` if a
-- failover leaves the home without it.
-- The record has `shadows`, which maps each such partition to how long the shadow there must last.
remote.GENERATION = 1
remote.UNTIL_END = 2 -- a later generation gets the events that this one missed
remote.UNTIL_REMOVED = 3 -- children and entities outlast an ending, for a retry

local function token_of(_, args)
  return args.token
end

local function subject_of(entry)
  return entry.about
end

local function entity_of(_, args)
  return args.id
end

local function child_of(entry, args)
  return args.run and args.run.id or entry.about
end

-- For each kind: what its home goes by, and how long the shadow lasts. `false` keeps it with its run.
local KINDS = {
  signal = { token_of, remote.GENERATION },
  webhook = { token_of, remote.GENERATION },
  ask = { subject_of, remote.GENERATION },
  event = { subject_of, remote.UNTIL_END },
  child = { child_of, remote.UNTIL_REMOVED },
  start = { child_of, remote.UNTIL_REMOVED },
  entity = { entity_of, remote.UNTIL_REMOVED },
  send = { token_of },
  publish = { subject_of },
  sleep = false,
  approval = false,
  update = false,
  request = false,
  operation = false,
  value = false,
  tags = false,
  secret = false,
  patch = false,
  accept = false,
  reply = false,
  response = false,
}

-- All that a shadow knows of its run.
function remote.outline(run)
  return {
    id = run.id,
    stamp = run.stamp,
    incarnation = run.incarnation,
    workflow = run.workflow,
    version = run.version,
    generation = run.generation,
    ended = run.ended,
    failed_retention = run.failed_retention,
    priority = run.priority,
    fair_key = run.fair_key,
  }
end

-- Marks an entry that has just been posted to its home.
function remote.note_sent(run, entry, home, lasts)
  entry.home, entry.remote = home, 'sent'
  run.unconfirmed = (run.unconfirmed or 0) + 1
  ties.add(run, home)
  if not lasts then return end
  run.shadows = run.shadows or {}
  run.shadows[digits[home]] = math.max(run.shadows[digits[home]] or 0, lasts)
end

-- Begins the entry at its home and returns true, unless that is here.
function remote.begin(run, entry, args, old)
  local kind = KINDS[entry.kind]
  local home = kind and not run.real and outbox.home_elsewhere(kind[1](entry, args))
  if not home then return false end
  local only_sends = entry.kind == 'entity' and not args.reply
  local lasts = not only_sends and kind[2] or nil
  if args.run then
    -- A wait that is reached again has started its child already.
    children.prepare(run, args.run, old)
    if not old then run.children = (run.children or 0) + 1 end
    entry.detached = args.run.detached
  end
  entry.asking = clock.stamp()
  local repeated, has_time = old ~= nil and not old.lost, entry.wake and entry.wake > clock.exact
  outbox.post(home, 'begin', remote.outline(run), entry, args, repeated, lasts ~= nil, has_time)
  remote.note_sent(run, entry, home, lasts)
  if entry.status and not only_sends then
    waits.open(run, entry)
  else
    -- It cannot be taken back, so it is not open, and its outcome is recorded even if nothing awaits it.
    entry.status = 'RUNNING'
    journal.put(run, entry)
  end
  return true
end

-- `state` is the entry's new `remote`.
function remote.move_on(run, entry, state)
  if entry.remote == 'sent' and run.unconfirmed then
    run.unconfirmed = run.unconfirmed > 1 and run.unconfirmed - 1 or nil
  end
  entry.remote = state
  runs.touch(run)
end

-- Has the home close the entry, give back its signal or event, and free its slots.
function remote.withdraw(run, entry, with_child)
  outbox.post(entry.home, 'abandon', run.id, entry.name, entry.asking, with_child)
  remote.move_on(run, entry, nil)
end

-- Tells the run's shadows that it has a new generation, has ended, was retried or is removed. Those that were
-- to last no longer than `over` go.
function remote.tell_shadows(run, over)
  for home, lasts in pairs(run.shadows) do
    outbox.post(tonumber(home), lasts <= over and 'forget' or 'follow', remote.outline(run))
    if lasts <= over then run.shadows[home] = nil end
  end
  if not next(run.shadows) then run.shadows = nil end
  runs.touch(run)
end
