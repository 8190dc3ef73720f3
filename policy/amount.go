package policy

import (
	"errors"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

// Amount is a count of packets or bytes. A bare number has no Unit, and takes
// that of the rate that it goes with.
type Amount struct {
	Count uint64
	Unit  Unit
}

const (
	numberPattern = `[0-9]+(?:\.[0-9]+)?|\.[0-9]+`
	longestValue  = 64 // bounds the arithmetic on a number
)

var quantityPattern = regexp.MustCompile(`(?i)^(` + numberPattern + `)([kmgt]i?)?([a-z]*)$`)

// thousandsPattern is how much of the world writes a thousand: 1.000.
var thousandsPattern = regexp.MustCompile(`^[1-9][0-9]{0,2}\.[0-9]{2}0$`)

var multipliers = map[string]int64{
	"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12,
	"ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "ti": 1 << 40,
}

var (
	errNoQuantity  = errors.New("not a quantity")
	errBitsOrBytes = errors.New("bits or bytes")
	errThousands   = errors.New("has a dot that could mark thousands or a fraction: leave out the dot, or the last zeros")
)

// quantity is a number with its multiplier and unit worked in.
type quantity struct {
	value     *big.Rat
	unit      Unit
	perSecond bool // the unit holds the period, as pps does
}

func parseQuantity(text string) (quantity, error) {
	match := quantityPattern.FindStringSubmatch(text)
	if match == nil || len(text) > longestValue {
		return quantity{}, errNoQuantity
	}
	q := quantity{value: scaled(match[1], multipliers[strings.ToLower(match[2])])}
	word := match[3]
	if match[2] == "" && thousandsPattern.MatchString(match[1]) {
		return q, errThousands
	}
	if word == "b" || word == "BPS" {
		return q, errBitsOrBytes
	}
	if q.perSecond = strings.EqualFold(word, "pps") || strings.EqualFold(word, "bps"); q.perSecond {
		word = word[:1]
	}
	if word == "B" {
		word = "byte"
	}
	switch strings.ToLower(word) {
	case "":
	case "p", "pkt", "pkts", "packet", "packets":
		q.unit = Packets
	case "byte", "bytes":
		q.unit = Bytes
	case "b", "bit", "bits":
		q.unit = Bytes
		q.value.Quo(q.value, big.NewRat(8, 1))
	default:
		return q, errNoQuantity
	}
	return q, nil
}

// scaled multiplies text that matches numberPattern, exactly.
func scaled(number string, by int64) *big.Rat {
	value, _ := new(big.Rat).SetString(number)
	return value.Mul(value, big.NewRat(by, 1))
}

// whole returns the quantity as a count. One so large that a fraction is under
// 0.01% of it, as in 1.1GiB, is rounded down.
func (q quantity) whole() (count uint64, ok bool) {
	const roundedFrom = 10_000
	floor := new(big.Int).Quo(q.value.Num(), q.value.Denom())
	if !floor.IsUint64() {
		return 1<<64 - 1, true // past every stated limit
	}
	return floor.Uint64(), q.value.IsInt() || floor.Uint64() >= roundedFrom
}

// spellings returns the two things that a quantity such as 10mb may mean.
func spellings(text string) (bits, bytes string) {
	match := quantityPattern.FindStringSubmatch(text)
	prefix := strings.NewReplacer("ki", "Ki", "m", "M", "g", "G", "t", "T").Replace(strings.ToLower(match[2]))
	return match[1] + prefix + "bit", match[1] + prefix + "B"
}

func withoutSpaces(text string) string {
	return strings.ReplaceAll(strings.Join(strings.Fields(text), ""), "_", "")
}

// ParseAmount reads a count or a size, such as 200, 5k or 64KiB.
func ParseAmount(text string) (Amount, error) {
	compact := withoutSpaces(text)
	q, err := parseQuantity(compact)
	if errors.Is(err, errBitsOrBytes) {
		bits, bytes := spellings(compact)
		return Amount{}, Invalidf("%s could mean bits or bytes: write %s or %s", quote(text), bits, bytes)
	}
	if errors.Is(err, errThousands) {
		return Amount{}, Invalidf("%s %w", quote(text), err)
	}
	if err != nil || q.perSecond {
		return Amount{}, Invalidf("%s is not a count or a size: write it like 200, 5k or 64KiB", quote(text))
	}
	count, ok := q.whole()
	if !ok {
		return Amount{}, Invalidf("%s is not a whole number of packets or bytes: round it", quote(text))
	}
	return Amount{Count: count, Unit: q.unit}, nil
}

// ParseCount reads a whole number from 1 up, such as 60 or 100k.
func ParseCount(text string) (int, error) {
	const most = 1<<31 - 1
	amount, err := ParseAmount(text)
	switch {
	case err != nil || amount.Unit == Bytes || amount.Count == 0:
		return 0, Invalidf("%s is not a whole number above zero: write it like 10 or 100k", quote(text))
	case amount.Count > most:
		return 0, Invalidf("%s is too large: write a smaller number", quote(text))
	}
	return int(amount.Count), nil
}

// String prints the amount exactly, as ParseAmount reads it.
func (a Amount) String() string {
	if a.Unit == Bytes {
		return shortest(a.Count, byteScales)
	}
	if a.Count < 10_000 {
		return strconv.FormatUint(a.Count, 10)
	}
	return shortest(a.Count, countScales)
}

type scale struct {
	suffix string
	size   uint64
}

var (
	countScales = []scale{{"G", 1e9}, {"M", 1e6}, {"k", 1e3}, {"", 1}}
	byteScales  = []scale{{"GiB", 1 << 30}, {"MiB", 1 << 20}, {"KiB", 1 << 10}, {"GB", 1e9}, {"MB", 1e6}, {"kB", 1e3}, {"B", 1}}
	rateScales  = append([]scale{{"Gbit", 1e9 / 8}, {"Mbit", 1e6 / 8}, {"kbit", 1e3 / 8}}, byteScales...)
)

// shortest picks the first scale that prints count exactly in the fewest
// significant digits, which is most likely how it was written.
func shortest(count uint64, scales []scale) string {
	best, fewest := "", longestValue
	for _, s := range scales {
		if count%s.size != 0 || count == 0 && s.size > 1 {
			continue
		}
		digits := strconv.FormatUint(count/s.size, 10)
		if significant := len(strings.TrimRight(digits, "0")); significant < fewest {
			best, fewest = digits+s.suffix, significant
		}
	}
	return best
}
