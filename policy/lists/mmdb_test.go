package lists

import (
	"net"
	"strings"
	"testing"

	"github.com/maxmind/mmdbwriter"
	"github.com/maxmind/mmdbwriter/mmdbtype"
)

func database(t testing.TB, ipVersion int, records map[string]mmdbtype.Map) string {
	t.Helper()
	tree, err := mmdbwriter.New(mmdbwriter.Options{DatabaseType: "Test", IncludeReservedNetworks: true, IPVersion: ipVersion, BuildEpoch: 1})
	if err != nil {
		t.Fatal(err)
	}
	for prefix, record := range records {
		_, network, _ := net.ParseCIDR(prefix)
		if err := tree.Insert(network, record); err != nil {
			t.Fatal(err)
		}
	}
	var written strings.Builder
	if _, err := tree.WriteTo(&written); err != nil {
		t.Fatal(err)
	}
	return written.String()
}

func geoDatabase(t testing.TB) string {
	in := func(continent, country, city mmdbtype.String) mmdbtype.Map {
		return mmdbtype.Map{
			"continent": mmdbtype.Map{"code": continent}, "country": mmdbtype.Map{"iso_code": country}, "city": city,
			"registered_country": mmdbtype.Map{"iso_code": mmdbtype.String("DE")},
		}
	}
	return database(t, 6, map[string]mmdbtype.Map{
		"192.0.2.0/25": in("EU", "DE", "a"), "192.0.2.128/25": in("EU", "DE", "b"), "2001:db8::/32": in("EU", "DE", "a"),
		"198.51.100.0/24": in("EU", "FR", "c"), "203.0.113.0/25": in("AS", "SA", "d"), "203.0.113.128/25": in("SA", "BR", "e"),
	})
}

func TestMaxMindDatabases(t *testing.T) {
	geo := geoDatabase(t)
	systems := database(t, 4, map[string]mmdbtype.Map{
		"192.0.2.0/24":    {"autonomous_system_number": mmdbtype.Uint32(64500)},
		"198.51.100.0/24": {"asn": mmdbtype.String("AS64501"), "country": mmdbtype.String("France"), "country_code": mmdbtype.String("FR")},
	})
	type values = map[string][]string
	for _, c := range []struct {
		data            string
		selected        values
		want, complaint string
	}{
		{geo, values{"": {"de"}}, "192.0.2.0/24 2001:db8::/32", ""},
		{gzipped(geo), values{"country": {"FR", "SA"}}, "198.51.100.0/24 203.0.113.0/25", ""},
		{geo, values{"continent": {"SA"}}, "203.0.113.128/25", ""},
		{geo, values{"": {"SA"}}, "", `several columns ("continent", "country")`},
		{geo, nil, "", "separate lists"},
		{geo, values{"": {"UK"}}, "", `no entries for "uk"`},
		{geo, values{"asn": {"64500"}}, "", `no column "asn"`},
		{geo[:len(geo)/2], values{"": {"DE"}}, "", "check that it is whole"},
		{systems, values{"": {"AS64500", "64501"}}, "192.0.2.0/24 198.51.100.0/24", ""},
		{systems, values{"asn": {"64500"}}, "192.0.2.0/24", ""},
		{systems, values{"country": {"FR"}}, "198.51.100.0/24", ""},
	} {
		selected, _ := Select(c.selected)
		if got, err := readList(c.data, string(selected)); c.complaint != "" {
			wantError(t, selected.String(), err, c.complaint)
		} else if got != c.want {
			t.Errorf("%s: got %s, %v; want %s", selected, got, err, c.want)
		}
	}
}
