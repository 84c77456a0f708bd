-- Waits that end without an outcome: one that code gave up, or all that a generation left open.
local MOST_BYTES = 2 ^ 20

function waits.give_back(entry)
  if entry.home then
    local value = { kind = entry.kind, about = entry.about, output = entry.output, origin = entry.origin }
    value.token, entry.origin.token = entry.origin.token, nil
    outbox.post(entry.home, 'give_back', value)
  elseif entry.kind == 'event' then
    events.give_back(entry)
  else
    signals.send(entry.token, entry.output, entry.origin)
  end
end

-- Cancels an open entry, or one that holds a signal or an event, which is then given back. Other results stay.
function waits.abandon(run, entry, generation)
  call('SREM', keys.open(run, generation), entry.name)
  if not entry.open and not entry.origin then return end
  waits.detach(run, entry, generation)
  if entry.held then limits.release(run, entry, generation) end
  local value = entry.origin
    and not entry.home -- which gives it back
    and { kind = entry.kind, about = entry.about, token = entry.token, output = entry.output, origin = entry.origin }
  entry.status, entry.ended = 'CANCELLED', clock.now
  entry.n, entry.output, entry.origin, entry.due = nil, nil, nil, nil
  call('HSET', keys.journal(run, generation), entry.name, encode(entry))
  if entry.kind == 'approval' then waits.remember(run, entry, generation) end
  if value then waits.give_back(value) end
end

-- The same for an entry that code no longer waits for. `with_child` also cancels the child that it started.
function waits.give_up(run, name, with_child)
  local entry = journal.get(run, name)
  if not entry then return end
  local started = entry.open -- after a conflict, the id is another run's
  if entry.home and (entry.remote and entry.open or entry.origin) then remote.withdraw(run, entry, with_child) end
  waits.abandon(run, entry)
  if with_child and started then children.give_up(entry) end
end

local function size_of(entry)
  return #(entry and (entry.output or entry.match or entry.error) or '')
end

-- Some of the generation's open entries, in the order of their outcomes, and whether it may have more.
local function some_open(run, generation, most)
  local key, entries, bytes = keys.open(run, generation), {}, 0
  local names = call('SRANDMEMBER', key, digits[most])
  local more = #names == most
  for _, name in ipairs(names) do
    if bytes > MOST_BYTES then
      more = true
      break
    end
    local entry = journal.get(run, name, generation)
    if entry then
      entries[#entries + 1] = entry
    else
      call('SREM', key, name)
    end
    bytes = bytes + size_of(entry)
    work.left = work.left - 1
  end
  table.sort(entries, function(one, other)
    return (one.n or 0) < (other.n or 0)
  end)
  return entries, more
end

-- Gives back the oldest of what was set aside. Returns whether some remains.
local function give_back_oldest(run, generation, most)
  local key, bytes = keys.returning(run, generation), 0
  for _ = 1, most do
    local name = bytes <= MOST_BYTES and call('ZPOPMIN', key)[1]
    if not name then break end
    local entry = journal.get(run, name, generation)
    bytes = bytes + size_of(entry)
    if entry then waits.abandon(run, entry, generation) end
    work.left = work.left - 1
  end
  return call('EXISTS', key) == 1
end

-- Abandons all that a generation left open when it ended. The open set has no order. So if that takes several
-- scripts, entries that hold something are set aside, and given back in order once all have been found.
function waits.close(run, generation)
  local most = math.max(math.floor(work.left), 16)
  local entries, more = some_open(run, generation, most)
  local missed = run.ended and run.missed
  if #entries == 0 and not more and not run.closing and not missed then return end
  local has_set_aside = run.closing and call('EXISTS', keys.returning(run, generation)) == 1
  for _, entry in ipairs(entries) do
    if entry.origin and (more or has_set_aside) then
      format.upgrade() -- a worker of format 1 would never give it back
      call('SREM', keys.open(run, generation), entry.name)
      call('ZADD', keys.returning(run, generation), digits[entry.n or 0], entry.name)
    else
      waits.abandon(run, entry, generation)
    end
  end
  if has_set_aside and not more then more = #entries > 0 or give_back_oldest(run, generation, most) end
  if missed and not events.release_missed(run) then more = true end
  local closing, which = run.closing or {}, digits[tonumber(generation)]
  if not more and not closing[which] then return end
  -- A journal is kept until its generation has been closed.
  closing[which] = more or nil
  run.closing = next(closing) and closing or nil
  runs.touch(run)
  if more then
    timers.job(TIMER.close_generation .. generation .. '|' .. run.id)
  elseif tonumber(generation) < run.generation - 1 then
    lifecycle.drop_journal(run, tonumber(generation))
  end
end

function fire.close_generation(argument)
  local generation, id = argument:match('^(%d+)|(.*)$')
  local run = runs.get(id)
  if not run then return end
  if run.ended or run.generation > tonumber(generation) then waits.close(run, generation) end
  if run.returning == tonumber(generation) and not (run.closing and run.closing[generation]) then
    run.returning = nil
    runs.touch(run)
    ready.add(run)
  end
end
