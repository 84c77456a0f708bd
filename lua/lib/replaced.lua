-- What outlasts a run whose id a new run has taken, for those who were waiting for it. They name the run
-- by its id and its incarnation, which is 0 for the first run of an id.
--
-- replaced:<incarnation>:<id>  hash: the fields of its `data:<id>`, and its `record`
-- data:<parent>                `^<child id>`: the incarnation of a replaced child that the parent has a handle to

local function name_of(id, incarnation)
  return digits[incarnation or 0] .. ':' .. id
end

local function find(name)
  local text = call('HGET', keys.replaced .. name, 'record')
  return text and decode(text)
end

local function parent_with_handle(run)
  return run.kept and children.parent_of(run)
end

-- Call it as the run is purged. A client that has lost a notice looks again well within `config.remember`.
function lifecycle.keep_ending(run)
  local name, parent = name_of(run.id, run.incarnation), parent_with_handle(run)
  local record = decode(encode(run))
  record.replaced = true
  call('RENAME', keys.data .. run.id, keys.replaced .. name)
  call('HSET', keys.replaced .. name, 'record', encode(record))
  if parent then call('HSET', keys.data .. parent.id, '^' .. run.id, digits[run.incarnation or 0]) end
  timers.expire(TIMER.drop_replaced .. name, clock.now + config.remember)
end

function fire.drop_replaced(name)
  local run = find(name)
  if not run then return end
  local parent = parent_with_handle(run)
  -- A parent that failed or was cancelled may yet be retried, and ask then.
  if parent and parent.ended ~= 'completed' and parent.generation == run.kept then
    return timers.expire(TIMER.drop_replaced .. name, clock.now + config.remember)
  end
  if parent and call('HGET', keys.data .. parent.id, '^' .. run.id) == digits[run.incarnation or 0] then
    call('HDEL', keys.data .. parent.id, '^' .. run.id)
  end
  call('UNLINK', keys.replaced .. name)
end

function runs.replaced_data_key(run)
  return keys.replaced .. name_of(run.id, run.incarnation)
end

local function refuse_gone(id)
  runs.need(id)
  refuse('RunNotFoundError', 'the run "' .. id .. '" that was awaited has been removed, and another has its id now.')
end

-- The record of an earlier run of this id. It has ended, and must only be read.
function runs.need_replaced(id, incarnation)
  return find(name_of(id, incarnation)) or refuse_gone(id)
end

-- The same for a child whose id no longer names it.
function children.need_replaced(parent, id)
  local incarnation = call('HGET', keys.data .. parent.id, '^' .. id) or refuse_gone(id)
  return runs.need_replaced(id, tonumber(incarnation))
end
