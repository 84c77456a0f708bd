-- Messages from a run in another partition to its shadow here (lib/shadows.lua). `receive.begin` is in calls.lua,
-- and `receive.limit` in steps.lua.

local function find(id, name, asking)
  local shadow = runs.get(id)
  local entry = shadow and journal.get(shadow, name)
  if entry and entry.asking == asking then return shadow, entry end
end

function receive.abandon(_, id, name, asking, with_child)
  local shadow = find(id, name, asking)
  if shadow then remote.clear(shadow, name, with_child) end
end

-- The real run's code has the entry's signal or event, which has this stamp.
function receive.take(_, id, name, asking, stamp)
  local shadow, entry = find(id, name, asking)
  if not shadow then return end
  -- A failover here has reopened the wait, which may since have been given another.
  if not entry.origin or entry.origin.stamp ~= stamp then return remote.clear(shadow, name) end
  if entry.origin.recipient then events.take(shadow, entry.origin.stamp) end
  remote.drop(shadow, name)
end

-- A retry has discarded an entry whose value had been taken.
function receive.give_back(_, value)
  waits.give_back(value)
end

function receive.follow(source, outline)
  if not remote.shadow(source, outline) then return AGAIN end
end

function receive.forget(_, outline)
  local shadow = runs.get(outline.id)
  if shadow and not remote.remove(shadow) then return AGAIN end
end

function receive.cancel_children(_, id)
  local shadow = runs.get(id)
  if shadow then children.cancel_all(shadow) end
end
