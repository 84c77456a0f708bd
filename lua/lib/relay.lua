-- Ingest entries whose run, token or event lives in another partition than the stream, which is in the first.
-- An entry goes there as a message, and a refusal comes back as one.
--
-- A start with a signal reaches its token by way of its run's partition, so a token's entries can take several
-- routes. To keep their order, one that takes a new route waits for those on the old one to arrive.
--
-- relayed  hash: token -> {via (the first partition on the route), count (of entries on it), expires}
local FORGOTTEN_AFTER = 5 * 60000 -- as a failover can lose the word that an entry has arrived

local function destination(op)
  return type(op[2]) == 'table' and op[2].id or op[2]
end

function remote.token_of(op)
  return op[1] == 'signal' and op[2] or op[1] == 'signal_with_start' and op[4] or nil
end

local function route_of(token)
  local text = call('HGET', keys.relayed, token)
  local route = text and decode(text)
  return route and route.expires > clock.real and route or nil
end

-- Follows an entry that has been applied to its token's partition, and from there back to the first.
function remote.trail(token, has_arrived)
  local onward = not has_arrived and outbox.home_elsewhere(token)
  if onward then return outbox.post(onward, 'trail', token) end
  if config.partition > 0 then return outbox.post(0, 'trail', token, true) end
  local route = route_of(token)
  if not route or route.count == 1 then return call('HDEL', keys.relayed, token) end
  route.count = route.count - 1
  call('HSET', keys.relayed, token, encode(route))
end

-- Sends an entry on, or has `apply` apply it here. Returns AGAIN if it must wait. `fields` are for a rejection.
function remote.relay(id, op, fields, apply)
  local home, token = outbox.home_elsewhere(destination(op)), remote.token_of(op)
  local route = token and route_of(token)
  if route and route.via ~= (home or 0) then return AGAIN end
  if home then
    outbox.post(home, 'ingested', id, op, fields)
  elseif apply(op) == AGAIN then
    return AGAIN
  end
  if not token or not home and not outbox.home_elsewhere(token) then return end
  local count = route and route.count + 1 or 1
  call('HSET', keys.relayed, token, encode({ via = home or 0, count = count, expires = clock.real + FORGOTTEN_AFTER }))
  if not home then remote.trail(token) end
end
