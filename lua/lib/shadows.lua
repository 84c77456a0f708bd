-- The home's side of an entry that a run in another partition has begun (remote.lua). The run has a shadow here:
-- a record under its id, with `real`, its partition. So the code that begins, times out and abandons an entry is
-- the same for runs from everywhere. A shadow never executes, and is in no index.
--
-- Its journal holds only what is open, and the signals, events and slots that the real run has yet to take or
-- free. Whatever that run gives up is therefore given back here, ahead of its next wait.
local CHANGING = { 'generation', 'version', 'ended', 'failed_retention' }

function remote.drop(shadow, name)
  call('HDEL', keys.journal(shadow), name)
  call('SREM', keys.open(shadow), name)
end

-- Sends an entry's outcome to the real run.
function remote.report(shadow, entry)
  outbox.post(shadow.real, 'outcome', shadow.id, {
    name = entry.name,
    asking = entry.asking,
    status = entry.status,
    text = entry.output or entry.error,
    token = entry.token,
    origin = entry.origin,
    held = entry.held,
  })
  if entry.origin or entry.held then
    -- Numbered, so that what the run leaves untaken is given back in order.
    shadow.seq = (shadow.seq or 0) + 1
    entry.n = entry.n or shadow.seq
    journal.put(shadow, entry)
  else
    remote.drop(shadow, entry.name)
  end
end

-- Abandons what the generation `shadow.leaving` has open. Returns false if some remains.
local function finish_leaving(shadow)
  if not shadow.leaving then return true end
  waits.close(shadow, shadow.leaving)
  if shadow.closing or shadow.missed and shadow.ended then return false end
  call('UNLINK', keys.journal(shadow, shadow.leaving), keys.holds .. shadow.id)
  shadow.leaving = nil
  runs.touch(shadow)
  return true
end

-- Brings a shadow up to date. Returns false if there was too much for one go.
local function follow(shadow, outline)
  if not finish_leaving(shadow) then return false end
  local continued = outline.generation ~= shadow.generation
  if continued or outline.ended and not shadow.ended then shadow.leaving = shadow.generation end
  if continued then lifecycle.drop_reserved(shadow, 'a|') end
  for _, field in ipairs(CHANGING) do
    if shadow[field] ~= outline[field] then runs.touch(shadow) end
    shadow[field] = outline[field]
  end
  return finish_leaving(shadow)
end

-- Returns false if there was too much for one go.
function remote.remove(shadow)
  local last = { generation = shadow.generation, version = shadow.version, ended = shadow.ended or 'completed' }
  if not (follow(shadow, last) and lifecycle.drop_reserved(shadow, '')) then return false end
  local id = shadow.id
  call('UNLINK', keys.data .. id, keys.children .. id, keys.attached .. id)
  runs.remove(shadow)
  return true
end

-- Unless it is added to the runs, it is not stored.
function remote.new_shadow(source, outline)
  outline.real, outline.entries, outline.bytes = source, 0, 0
  return outline
end

-- The run's shadow, which is made if there is none; nothing if it must be asked for again.
function remote.shadow(source, outline)
  local shadow = runs.get(outline.id)
  if shadow and shadow.stamp == outline.stamp then return follow(shadow, outline) and shadow or nil end
  if shadow and not remote.remove(shadow) then return end -- a failover has lost the word to forget it
  runs.add(remote.new_shadow(source, outline))
  ties.add(outline, source)
  return outline
end

-- Abandons an entry, whichever asking it is.
function remote.clear(shadow, name, with_child)
  waits.give_up(shadow, name, with_child)
  remote.drop(shadow, name)
end

-- Tells the real run that its entry is open here, unless it has ended already.
function remote.confirm(shadow, name)
  local entry = journal.get(shadow, name)
  if entry and entry.open and not entry.due then outbox.post(shadow.real, 'opened', shadow.id, name, entry.asking) end
end
