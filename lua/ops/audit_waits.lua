-- The audit's rules for journals, waits, timers and buffers.
local LONG_BUFFER, OLD_BUFFER = 1000, 7 * 86400000

function audit.wait_rules(whole, each, tools)
  local need = tools.need
  local exists = tools.exists
  local in_set = tools.in_set
  local score = tools.score
  audit.limit_rules(whole, each, tools)

  -- The run behind `<generation>:<id>`, the generation, and whether that is still going.
  local function locate(rest)
    local generation, id = rest:match('^(%d+):(.*)$')
    local run = runs.get(id)
    return run, tonumber(generation), run and not run.ended and run.generation == tonumber(generation)
  end

  whole['journal:'] = function(rest)
    local run, generation = locate(rest)
    need(run and generation >= run.generation - 1, 'leftovers', 'a journal remains of a run or generation that is gone')
    -- An earlier generation's sizes are not known, so it is read an entry at a time.
    local size = run and generation == run.generation and (run.bytes + 1) / (run.entries + 1) or math.huge
    return math.max(1, math.min(20, math.floor(100000 / size)))
  end
  each['journal:'] = function(rest, name, text)
    local run, _, live = locate(rest)
    if not live then return end
    local entry = decode(text)
    need(run.real or (entry.n or 0) <= run.seq, 'journals', 'an entry is numbered beyond the last outcome of its run')
    if entry.open then need(in_set(keys.open(run), name), 'waits', 'an open wait is not listed with its run') end
  end

  whole['open:'] = function(rest)
    local run, generation, live = locate(rest)
    need(
      live or run and score(keys.timers, TIMER.close_generation .. generation .. '|' .. run.id),
      'leftovers',
      'waits remain of a run or generation that has ended'
    )
  end
  whole['returning:'] = whole['open:']
  each['open:'] = function(rest, name)
    local run, _, live = locate(rest)
    if not live then return end
    local entry, ref = journal.get(run, name), journal.ref(run, name)
    if
      not need(
        entry and (entry.open or entry.origin),
        'journals',
        'a run lists a wait that its journal does not hold open'
      )
    then
      return
    end
    work.left = work.left - 1
    if entry.held then
      need(in_set(keys.holds .. run.id, name), 'waits', 'a place under a limit would never be freed')
    end
    if entry.remote then return end -- its waiter and its timer are at its home
    if not entry.open or entry.kind == 'event' and exists(keys.pending .. entry.about) then return end
    if entry.token or entry.kind == 'event' then
      need(
        entry.token and score(keys.waiters .. entry.token, ref),
        'waits',
        'a wait is not among the waiters for its token'
      )
    end
    if entry.wake then
      need(score(keys.timers, TIMER.wake_wait .. ref), 'waits', 'a sleep, timeout or backoff has no timer')
    end
    if entry.kind == 'event' and entry.token then
      local bucket = entry.token:sub(3)
      need(
        call('HEXISTS', keys.shapes .. entry.about, entry.shape) == 1,
        'waits',
        'no publish would look for an event wait'
      )
      need(
        call('ZLEXCOUNT', keys.index .. entry.about, '(' .. bucket, '(' .. bucket .. ':') == 0,
        'waits',
        'a wait matches an event that is still buffered'
      )
    end
  end

  -- True if the entry is open and passes the test, or if a job is still closing its generation.
  local function awaited(ref, test)
    local generation, rest = ref:match('^(%d+)|(.*)$')
    local id, name = unpair(rest)
    local run, _, live = locate(generation .. ':' .. id)
    if not live then return score(keys.timers, TIMER.close_generation .. generation .. '|' .. id) end
    local entry = journal.get(run, name)
    work.left = work.left - 1
    return entry and entry.open and test(entry)
  end

  whole['waiters:'] = function(token)
    local letter, rest = token:sub(1, 1), token:sub(3)
    need(
      not exists(keys.signals .. token) or score(keys.timers, TIMER.match_signals .. token),
      'waits',
      'a token has both a waiter and a buffered signal'
    )
    if letter == 'c' then
      local child = runs.get(rest)
      need(child and not child.ended, 'waits', 'a parent waits for a child that has ended or is gone')
    elseif letter == 'l' then
      audit.limit_line(rest, tools)
    end
  end
  each['waiters:'] = function(token, ref)
    if token:sub(1, 1) == 'l' and limits.is_stack(ref) then
      local ticket = stacks.ticket(ref)
      return need(ticket and 'l|' .. ticket.at == token, 'leftovers', 'a line keeps a stack of limits that has left it')
    end
    need(
      awaited(ref, function(entry)
        return entry.token == token
      end),
      'leftovers',
      'a waiter remains of a wait that is over'
    )
  end

  function each.timers(_, name)
    need(timers.handler(name), 'keys', 'a timer is of no known kind')
    if name:sub(1, 2) == TIMER.wake_wait then
      need(
        awaited(name:sub(3), function(entry)
          return entry.wake
        end),
        'leftovers',
        'a timer remains of a wait that is over'
      )
    end
  end

  local function unclaimed(what, count, oldest)
    need(count < LONG_BUFFER, 'buffers', 'a buffer holds ' .. LONG_BUFFER .. ' ' .. what .. 's or more')
    need(oldest / 1000 > clock.now - OLD_BUFFER, 'buffers', 'a buffered ' .. what .. ' is over 7 days old')
  end

  whole['signals:'] = function(token)
    local key, letter = keys.signals .. token, token:sub(1, 1)
    if letter == 's' then
      need(in_set(keys.tokens, token), 'indexes', 'a buffer of signals is not listed')
      unclaimed('signal', call('LLEN', key), call('LINDEX', key, 0):sub(1, 16))
    elseif letter == 'r' then
      need(in_set(keys.reserved .. unpair(token:sub(3)), token), 'leftovers', 'a buffer would outlive its run')
    end
  end
  each['signals:'] = function(token, item, following)
    local stamp, expires = item:match('^(%d+)|(%d*)|')
    need(not following or stamp < following:sub(1, 16), 'signals', 'buffered signals are repeated or out of order')
    if expires ~= '' then
      need(call('HEXISTS', keys.perishable, stamp) == 1, 'signals', 'a buffered signal has lost its payload')
      need(
        score(keys.expiries, TIMER.expire_signal .. item .. token),
        'leftovers',
        'a signal with a ttl would never be removed'
      )
    end
  end
  function each.tokens(_, token)
    need(exists(keys.signals .. token), 'signals', 'a buffer of signals is listed, but gone')
  end
  each['reserved:'] = each.tokens

  whole['events:'] = function(event)
    local bucket = redis.sha1hex(event .. '|')
    local count = call('HLEN', keys.events .. event)
    local key = keys.index .. event
    local low = '(' .. bucket
    local high = '(' .. bucket .. ':'
    need(in_set(keys.buffered, event), 'indexes', 'a buffer of events is not listed')
    if need(call('ZLEXCOUNT', key, low, high) == count, 'signals', 'no wait could find a buffered event') then
      unclaimed('event', count, call('ZRANGE', key, low, high, 'BYLEX', 'LIMIT', 0, 1)[1]:sub(-16))
    end
  end
  each['index:'] = function(event, member)
    need(
      call('HEXISTS', keys.events .. event, member:sub(-16)) == 1,
      'signals',
      'a buffered event is indexed, but gone'
    )
  end
end
