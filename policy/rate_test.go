package policy

import (
	"strings"
	"testing"
	"time"
)

var rateSpellings = []struct {
	printed   string
	want      Rate
	spellings []string
}{
	{"1000/s", Rate{1000, Packets, time.Second}, []string{"1000", "1k/s", "1K/S", " 1 k / s ", "1kpps", "1 KPPS", "1_000/sec", "1000 packets per second", "0.001M"}},
	{"50k/s", Rate{50_000, Packets, time.Second}, []string{"50kpps", "50000/second"}},
	{"100M/s", Rate{100_000_000, Packets, time.Second}, []string{"100Mpps", "100m/s"}},
	{"10/min", Rate{10, Packets, time.Minute}, []string{"10/m", "10/MINUTE", "10/60s", "10/1min"}},
	{"30/10s", Rate{30, Packets, 10 * time.Second}, []string{"30 / 10 seconds"}},
	{"5/90s", Rate{5, Packets, 90 * time.Second}, []string{"5/1m30s", "5/1.5min"}},
	{"7/100ms", Rate{7, Packets, 100 * time.Millisecond}, []string{"7/0.1s"}},
	{"2/h", Rate{2, Packets, time.Hour}, []string{"2/hour"}},
	{"1/day", Rate{1, Packets, day}, []string{"1/d", "1/24h"}},
	{"1/2s", Rate{1, Packets, 2 * time.Second}, []string{"0.5/s", ".5"}},
	{"10Mbit/s", Rate{1_250_000, Bytes, time.Second}, []string{"10Mbps", "10mbps", "10MBIT/S", "10mbit", "1.25MB/s", "10 Mbits/sec"}},
	{"2MB/s", Rate{2_000_000, Bytes, time.Second}, []string{"2MBps", "2 mbytes/second", "16Mbit/s"}},
	{"512KiB/s", Rate{512 << 10, Bytes, time.Second}, []string{"0.5MiB/s", "4Mibit/s"}},
	{"400Gbit/s", Rate{50e9, Bytes, time.Second}, []string{"400Gbps", "50GB/s"}},
	{"25B/2s", Rate{25, Bytes, 2 * time.Second}, []string{"100bit/s"}},
	{"1153433B/s", Rate{1_153_433, Bytes, time.Second}, []string{"1.1MiB/s"}},
}

func TestRateSpellings(t *testing.T) {
	for _, c := range rateSpellings {
		for _, text := range append(c.spellings, c.printed) {
			if got, err := ParseRate(text); got != c.want || err != nil {
				t.Errorf("ParseRate(%q) = %#v, %v; want %#v", text, got, err, c.want)
			}
		}
		if got := c.want.String(); got != c.printed {
			t.Errorf("%#v prints as %q, want %q", c.want, got, c.printed)
		}
	}
}

func TestBadRates(t *testing.T) {
	for text, want := range map[string]string{
		"10mb/s":                   `"10mb/s" could mean bits or bytes: write 10Mbit/s or 10MB/s`,
		"10Mb/min":                 "write 10Mbit/min or 10MB/min",
		"10MBPS":                   "write 10Mbit/s or 10MB/s",
		"512kib/s":                 "write 512Kibit/s or 512KiB/s",
		"0":                        "is zero",
		"0.0k/s":                   "is zero",
		"":                         "is not a rate",
		"-5/s":                     "is not a rate",
		"fast":                     "is not a rate",
		"1,000/s":                  "is not a rate",
		"10.000/s":                 "could mark thousands",
		"1.500":                    "could mark thousands",
		"1e3":                      "is not a rate",
		"10pps/s":                  "is not a rate",
		"10/":                      "no period",
		"10/0s":                    "no period",
		"10/10":                    "no period",
		"10/fortnight":             "no period",
		"10/2d":                    "more than a day",
		"10/999us":                 "less than 1ms",
		"100000001/s":              "at most 100M/s",
		"99999999999999999999999T": "at most 100M/s",
		"401Gbit/s":                "at most 400Gbit/s",
		"1.234/s":                  "not a whole number of packets",
		"1bit/day":                 "not a whole number of bytes",
		"\x1b[2J":                  `"\x1b[2J"`,
	} {
		_, err := ParseRate(text)
		wantInvalid(t, err, want)
	}
}

func TestAmounts(t *testing.T) {
	for text, want := range map[string]Amount{
		"200": {200, ""}, "0": {0, ""}, "1.5k": {1500, ""}, "200 packets": {200, Packets},
		"64KiB": {64 << 10, Bytes}, "1Mbit": {125_000, Bytes}, "1TiB": {1 << 40, Bytes},
	} {
		if got, err := ParseAmount(text); got != want || err != nil {
			t.Errorf("ParseAmount(%q) = %#v, %v; want %#v", text, got, err, want)
		}
	}
	for text, want := range map[string]string{"2.000": "could mark thousands", "64kb": "write 64kbit or 64kB", "1.5": "whole number", "5pps": "not a count", "5/s": "not a count"} {
		_, err := ParseAmount(text)
		wantInvalid(t, err, want)
	}
}

func TestDurations(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"600": 10 * time.Minute, "10m": 10 * time.Minute, "10 Minutes": 10 * time.Minute,
		"1h30m": 90 * time.Minute, "7d": 7 * day, "0.25": 250 * time.Millisecond,
	} {
		if got, err := ParseDuration(text); got != want || err != nil {
			t.Errorf("ParseDuration(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "0", "-1", "m", "1h30", "soon", "999999w"} {
		_, err := ParseDuration(text)
		wantInvalid(t, err, "not a length of time")
	}
	_, err := ParseDuration("36501d")
	wantInvalid(t, err, "at most 36500d")
}

func FuzzRate(f *testing.F) {
	for _, c := range rateSpellings {
		f.Add(c.spellings[0])
	}
	f.Fuzz(func(t *testing.T, text string) {
		if rate, err := ParseRate(text); err != nil {
			wantInvalid(t, err)
		} else if again, err := ParseRate(rate.String()); again != rate {
			t.Errorf("%q prints as %q, which is %#v, %v", text, rate, again, err)
		}
		if amount, err := ParseAmount(text); err == nil {
			if again, err := ParseAmount(amount.String()); again.Count != amount.Count {
				t.Errorf("%q prints as %q, which is %#v, %v", text, amount, again, err)
			}
		}
		if d, err := ParseDuration(text); err == nil {
			if again, err := ParseDuration(FormatDuration(d)); again != d {
				t.Errorf("%q prints as %q, which is %v, %v", text, FormatDuration(d), again, err)
			}
		}
	})
}

// wantInvalid checks for an Invalid error of one safe line that holds each text.
func wantInvalid(t *testing.T, err error, texts ...string) {
	t.Helper()
	if !IsInvalid(err) {
		t.Errorf("got %v, want an Invalid error with %q", err, texts)
		return
	}
	if strings.ContainsAny(err.Error(), "\n\r\x1b\x00") {
		t.Errorf("%q is not one safe line", err)
	}
	for _, text := range texts {
		if !strings.Contains(err.Error(), text) {
			t.Errorf("got %v\nwant it to hold: %s", err, text)
		}
	}
}
