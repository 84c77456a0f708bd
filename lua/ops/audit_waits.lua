-- The audit's rules for journals, waits, timers and buffers.
local LONG_BUFFER, OLD_BUFFER = 1000, 7 * 86400000

function waits.rules(whole, each, tools)
  local need, exists, in_set, score = tools.need, tools.exists, tools.in_set, tools.score

  -- The run behind `<generation>:<id>`, the generation, and whether that is still going.
  local function locate(rest)
    local generation, id = rest:match('^(%d+):(.*)$')
    local r = runs.get(id)
    return r, tonumber(generation), r and not r.ended and r.generation == tonumber(generation)
  end

  whole['journal:'] = function(rest)
    local r, generation = locate(rest)
    need(r and generation >= r.generation - 1, 'leftovers', 'a journal remains of a run or generation that is gone')
    -- An earlier generation's sizes are not known, so it is read an entry at a time.
    local size = r and generation == r.generation and (r.bytes + 1) / (r.entries + 1) or math.huge
    return math.max(1, math.min(20, math.floor(100000 / size)))
  end
  each['journal:'] = function(rest, name, text)
    local r, _, live = locate(rest)
    if not live then return end
    local e = decode(text)
    need((e.n or 0) <= r.seq, 'journals', 'an entry is numbered beyond the last outcome of its run')
    if e.open then need(in_set('open:' .. rest, name), 'waits', 'an open wait is not listed with its run') end
  end

  whole['open:'] = function(rest)
    local r, generation, live = locate(rest)
    need(live or r and score('timers', 'o|' .. generation .. '|' .. r.id), 'leftovers',
      'waits remain of a run or generation that has ended')
  end
  each['open:'] = function(rest, name)
    local r, _, live = locate(rest)
    if not live then return end
    local e, ref = journal.get(r, name), journal.ref(r, name)
    if not need(e and (e.open or e.origin), 'journals', 'a run lists a wait that its journal does not hold open') then return end
    work.left = work.left - 1
    if e.held then need(in_set('holds:' .. r.id, name), 'waits', 'a place under a limit would never be freed') end
    if not e.open or e.kind == 'event' and exists('pending:' .. e.about) then return end
    if e.token or e.kind == 'event' then
      need(e.token and score('waiters:' .. e.token, ref), 'waits', 'a wait is not among the waiters for its token')
    end
    if e.wake then need(score('timers', 'w|' .. ref), 'waits', 'a sleep, timeout or backoff has no timer') end
    if e.kind == 'event' and e.token then
      local place = e.token:sub(3)
      need(call('HEXISTS', P .. 'shapes:' .. e.about, e.shape) == 1, 'waits', 'no publish would look for an event wait')
      need(call('ZLEXCOUNT', P .. 'index:' .. e.about, '(' .. place, '(' .. place .. ':') == 0, 'waits',
        'a wait matches an event that is still buffered')
    end
  end

  -- True if the entry is open and passes the test, or if a job is still closing its generation.
  local function awaited(ref, test)
    local generation, rest = ref:match('^(%d+)|(.*)$')
    local id, name = unpair(rest)
    local r, _, live = locate(generation .. ':' .. id)
    if not live then return score('timers', 'o|' .. generation .. '|' .. id) end
    local e = journal.get(r, name)
    work.left = work.left - 1
    return e and e.open and test(e)
  end

  whole['waiters:'] = function(token)
    local letter, rest = token:sub(1, 1), token:sub(3)
    need(not exists('signals:' .. token) or score('timers', 'm|' .. token), 'waits',
      'a token has both a waiter and a buffered signal')
    if letter == 'c' then
      local child = runs.get(rest)
      need(child and not child.ended, 'waits', 'a parent waits for a child that has ended or is gone')
    elseif letter == 'l' then
      need(tonumber(call('HGET', P .. 'limit:' .. rest, 'used') or 0) > 0 or score('timers', token), 'waits',
        'steps queue for a limit that nothing uses')
    end
  end
  each['waiters:'] = function(token, ref)
    need(awaited(ref, function(e) return e.token == token end), 'leftovers', 'a waiter remains of a wait that is over')
  end

  function each.timers(_, name)
    need(fire[name:sub(1, 1)], 'keys', 'a timer is of no known kind')
    if name:sub(1, 1) == 'w' then
      need(awaited(name:sub(3), function(e) return e.wake end), 'leftovers', 'a timer remains of a wait that is over')
    end
  end

  local function unclaimed(what, count, oldest)
    need(count < LONG_BUFFER, 'buffers', 'a buffer holds ' .. LONG_BUFFER .. ' ' .. what .. 's or more')
    need(oldest / 1000 > clock.now - OLD_BUFFER, 'buffers', 'a buffered ' .. what .. ' is over 7 days old')
  end

  whole['signals:'] = function(token)
    local key, letter = P .. 'signals:' .. token, token:sub(1, 1)
    if letter == 's' then
      need(in_set('tokens', token), 'indexes', 'a buffer of signals is not listed')
      unclaimed('signal', call('LLEN', key), call('LINDEX', key, 0):sub(1, 16))
    elseif letter == 'r' then
      need(in_set('reserved:' .. unpair(token:sub(3)), token), 'leftovers', 'a buffer would outlive its run')
    end
  end
  each['signals:'] = function(token, item, following)
    local stamp, expires = item:match('^(%d+)|(%d*)|')
    need(not following or stamp < following:sub(1, 16), 'signals', 'buffered signals are repeated or out of order')
    if expires ~= '' then
      need(call('HEXISTS', P .. 'perishable', stamp) == 1, 'signals', 'a buffered signal has lost its payload')
      need(score('expiries', 's|' .. item .. token), 'leftovers', 'a signal with a ttl would never be removed')
    end
  end
  function each.tokens(_, token)
    need(exists('signals:' .. token), 'signals', 'a buffer of signals is listed, but gone')
  end
  each['reserved:'] = each.tokens

  whole['events:'] = function(event)
    local place, count = redis.sha1hex(event .. '|'), call('HLEN', P .. 'events:' .. event)
    local key, low, high = P .. 'index:' .. event, '(' .. place, '(' .. place .. ':'
    need(in_set('buffered', event), 'indexes', 'a buffer of events is not listed')
    if need(call('ZLEXCOUNT', key, low, high) == count, 'signals', 'no wait could find a buffered event') then
      unclaimed('event', count, call('ZRANGE', key, low, high, 'BYLEX', 'LIMIT', 0, 1)[1]:sub(-16))
    end
  end
  each['index:'] = function(event, member)
    need(call('HEXISTS', P .. 'events:' .. event, member:sub(-16)) == 1, 'signals', 'a buffered event is indexed, but gone')
  end
end
