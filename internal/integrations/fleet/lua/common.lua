-- Comes before every script.

-- Redis's clock is the only one that the fleet uses.
local clock = redis.call('TIME')
local now_us = clock[1] * 1e6 + clock[2]
local now = math.floor(now_us / 1e3)

-- call is redis.call, but first clears the key if it holds the wrong type.
local function call(command, key, ...)
  local answer = redis.pcall(command, key, ...)
  if type(answer) == 'table' and answer.err then
    if string.find(answer.err, 'WRONGTYPE') then
      redis.call('DEL', key)
    end
    return redis.call(command, key, ...)
  end
  return answer
end

-- Lua would print a large integer with an exponent.
local function whole(n)
  return string.format('%.0f', n)
end

-- A stamp orders changes. It is a time in microseconds, but always follows the
-- one before it, even when the clock is set back. One from far ahead is garbage.
local YEAR_US = 365 * 86400e6

local function stamp_of(text)
  local stamp = tonumber(string.match(text or '', '^%d+'))
  return stamp and stamp < now_us + YEAR_US and stamp or 0
end

local function stamp_after(stamp)
  return math.max(now_us, stamp + 1)
end

