package lists

import (
	"encoding/json"
	"io"
	"strings"
	"testing"
)

// In these tables " / " ends a line.
func lines(text string) string { return strings.ReplaceAll(text, " / ", "\n") + "\n" }

func TestDoubtRefusesAList(t *testing.T) {
	for want, texts := range map[string][]string{
		"another entry": {
			"192.0.2.1 and 198.51.100.7", "192.0.2.1 & 198.51.100.7", "192.0.2.1 (also 2001:db8::7)", "192.0.2.1,ssh,198.51.100.7",
			"192.0.2.0/24 or 198.51.100.0/24", "192.0.2.1 und 198.51.100.7.", "192.0.2.1 with 198.51.100.7:443", "192.0.2.1 and 198.51.100.700",
			"ip,backup / 192.0.2.1,198.51.100.7", "2026-01-02,192.0.2.1 / 2026-01-03,192.0.2.2,198.51.100.7", "192.0.2.0/24 !192.0.2.5",
			`[{"ip": "192.0.2.1", "also": "198.51.100.7"}]`, "192.0.2.1 x / 192.0.2.2 y=10.0.0.1",
		},
		"the end of a range": {
			"192.0.2.10 through 50", "192.0.2.10 thru .50", "192.0.2.10 up to 50", "192.0.2.10 .. 50", "192.0.2.10 ~ 50 office", "192.0.2.10 bis 3.50",
			"192.0.2.10\tuntil\t50", "192.0.2.10 -50", "192.0.2.10 → 50", "ip,last / 192.0.2.10,50", "2001:db8::10 through 50", "192.0.2.0/24 except .5",
			"ip,prefix_length / 192.0.2.0,24.0", "ip,mask / 192.0.2.0,n/a",
		},
		"could be a length": {"24,192.0.2.0", "192.0.2.0 ; 24", "192.0.2.0 | 24", "256;192.0.2.0", "office,24,192.0.2.0", "192.0.2.0 size 256", "192.0.2.0,24.0"},
		"list:1: ": {
			"deny 192.0.2.0 255.255.255.0", "192168100201 / 192.168.100.200", "3232261321,scan / 192.168.100.200,scan", "192 168 100 201 / 192.0.2.1",
			"0xC0A864C9 / 192.0.2.1", "1.92168E+11 / 192.0.2.1", "192[.]0[.]2[.]7 / 192.0.2.1", "192-0-2-7 / 192.0.2.1",
		},
		"a message with one address": {
			"Access denied for your IP, 192.0.2.200", "Forbidden; 192.0.2.200", "Too many requests / 192.0.2.200", "192.0.2.200 has been rate limited",
			"Zugriff verweigert für, 192.0.2.200", "Your address: / 192.0.2.200",
			"Zugriff verweigert, 192.0.2.200", "Accès refusé ; 2001:db8::200", "403 Prohibido, 192.0.2.200", "访问被拒绝, 192.0.2.200", "Ваш адрес, 192.0.2.200, заблокирован",
		},
		"far too short": {"198.51.100.7/3", "198.51.100.0/2", "2001:db8::1/12", "2001:db8::/6", "192.0.2.7 mask 3", `["198.51.100.7/3"]`},
		"separate lists": {
			"192.0.2.0/24,Germany / 198.51.100.0/24,France", "192.0.2.1 DEU / 192.0.2.9 FRA", "United States;192.0.2.0/24 / New Zealand;198.51.100.0/24",
			"netz,land / 192.0.2.0/24,Österreich / 198.51.100.0/24,Frankreich",
			"ip,country,proxy / 192.0.2.1,NO,yes / 192.0.2.2,DE,no", "192.0.2.0/24,DE / 198.51.100.0/24,fr", "192.0.2.0/24 DE / 198.51.100.0/24 FR",
			"192.0.2.0,192.0.2.255,64500,DE,Example / 198.51.100.0,198.51.100.255,64501,FR,Example", "2026-01-02,192.0.2.1,DE / 2026-01-02,192.0.2.2,FR",
			"network,country_name / 192.0.2.0/24,Germany / 198.51.100.0/24,France", `{"cidr": "192.0.2.0/24", "cc": "DE"} / {"cidr": "10.0.0.0/8", "cc": "FR"}`,
		},
		"verdict of their own": {
			`[{"ipAddress": "192.0.2.1", "isWhitelisted": false}, {"ipAddress": "192.0.2.2", "isWhitelisted": true}]`,
			"ip,enabled / 192.0.2.1,true / 192.0.2.2,false", "ip,enabled / 192.0.2.1,0", "ip,enabled / 192.0.2.1,WAHR / 192.0.2.2,FALSCH",
			"ip,is_active / 192.0.2.1,Y / 192.0.2.2,N",
			"ip,status / 192.0.2.1,active / 192.0.2.2,removed", "ip,status / 192.0.2.1,aktiv / 192.0.2.2,entfernt", "ip,removed_at / 192.0.2.1, / 192.0.2.2,2026-01-02",
			"ip,action / 192.0.2.1,block / 192.0.2.2,unblock", "block,192.0.2.1 / unblock,192.0.2.2", "192.0.2.1,true / 192.0.2.2,false",
			"192.0.2.1 / 192.0.2.2 (removed)", "192.0.2.1 / 192.0.2.2 do not block", "192.0.2.1 / 192.0.2.2 ssh enabled=false", "192.0.2.1 / 192.0.2.2 2026-01-02 status: expired",
			`[{"ip": "192.0.2.1"}, {"ip": "192.0.2.2", "meta": {"disabled": true}}]`, `[{"ips": ["192.0.2.1"]}, {"ips": ["192.0.2.2", "192.0.2.3"], "enabled": 0}]`,
			`{"success": false, "ip": "192.0.2.200"}`,
		},
	} {
		for _, text := range texts {
			for _, saved := range asSaved(lines(text)) {
				if _, err := readList(saved, ""); err == nil || !strings.Contains(err.Error(), want) {
					wantError(t, text, err, want)
					break
				}
			}
		}
	}
}

const (
	aws = `{"syncToken": "1796083200", "createDate": "2026-12-01-00-00-00", "prefixes": [
		{"ip_prefix": "192.0.2.0/24", "region": "eu-west-1", "service": "AMAZON", "network_border_group": "eu-west-1"},
		{"ip_prefix": "198.51.100.0/24", "region": "us-east-1", "service": "EC2", "network_border_group": "us-east-1-bos-1"},
		{"ip_prefix": "203.0.113.0/24", "region": "us-east-1", "service": "S3", "network_border_group": "us-east-1"}], "ipv6_prefixes": []}`
	azure = `{"changeNumber": 24, "cloud": "Public", "values": [
		{"name": "Front", "id": "Front", "properties": {"changeNumber": 3, "region": "", "regionId": 0, "systemService": "Front",
			"addressPrefixes": ["192.0.2.0/25", "192.0.2.128/32"], "networkFeatures": ["API", "NSG", "FW"]}},
		{"name": "Front.West", "id": "Front.West", "properties": {"region": "west", "systemService": "Front", "addressPrefixes": ["192.0.2.0/25"], "networkFeatures": null}},
		{"name": "Empty", "id": "Empty", "properties": {"addressPrefixes": []}}]}`
	github = `{"verifiable_password_authentication": false, "ssh_key_fingerprints": {"SHA256_RSA": "abc"}, "ssh_keys": ["ssh-rsa AAAA"],
		"hooks": ["192.0.2.0/24"], "web": ["198.51.100.0/24"], "git": ["203.0.113.0/24"], "domains": {"website": ["*.example.com"]}}`
	proxies = "ip,country,proxy / 192.0.2.1,NO,yes / 192.0.2.2,DE,no / 192.0.2.3,FR,yes"
)

func TestPublishersFormats(t *testing.T) {
	const two, nets = "192.0.2.1 192.0.2.9", "192.0.2.0/24 198.51.100.0/24"
	for text, want := range map[string]string{
		aws: nets + " 203.0.113.0/24", azure: "192.0.2.0/25 192.0.2.128",
		`{"syncToken": "1", "creationTime": "2026-12-01T00:00:00.1", "prefixes": [{"ipv4Prefix": "192.0.2.0/24", "service": "Cloud", "scope": "a"}, {"ipv6Prefix": "2001:db8::/32"}]}`: "192.0.2.0/24 2001:db8::/32",
		`{"result": {"ipv4_cidrs": ["192.0.2.0/24", "198.51.100.0/24"], "etag": "38f79d05"}, "success": true, "errors": [], "messages": []}`:                                           nets,
		`[{"id": 1, "ips": ["192.0.2.0/24"], "tcpPorts": "80,443", "category": "Optimize", "required": true}, {"id": 2, "ips": ["198.51.100.0/24"], "category": "Allow"}]`:             nets,
		`{"meta": {"generatedAt": "2026-12-01T00:00:00+00:00"}, "data": [{"ipAddress": "192.0.2.1", "countryCode": "DE", "abuseConfidenceScore": 100},
			{"ipAddress": "192.0.2.9", "countryCode": "FR", "abuseConfidenceScore": 96}]}`: two,
		`[{"ip_address": "192.0.2.1", "port": 443, "status": "online", "hostname": null, "as_number": 64500, "country": "DE", "first_seen": "2026-01-02 03:04:05"},
			{"ip_address": "192.0.2.9", "port": 80, "status": "offline", "country": "FR", "first_seen": "2026-01-02 03:04:05"}]`: two,
		"192.0.2.0\t192.0.2.255\t24\t342\tEXAMPLE-NET\tDE\tabuse@example.com / 198.51.100.0\t198.51.100.255\t24\t300\t-\tFR\tNone":                                                 nets,
		"Start\tEnd\tNetmask\tAttacks\tName\tCountry / 192.0.2.0\t192.0.2.255\t24\t9\tA\tDE / 198.51.100.0\t198.51.100.255\t24\t8\tB\tFR":                                          nets,
		"ExitNode 0011BD / Published 2026-12-01 01:02:03 / LastStatus 2026-12-01 02:00:00 / ExitAddress 192.0.2.1 2026-12-01 02:03:04 / ExitAddress 192.0.2.9 2026-12-01 02:03:04": two,
		"192.0.2.1,DE,100 / 192.0.2.9,FR,97": two, "1,192.0.2.1 / 2,192.0.2.9": two, "192.0.2.1 port 22 / 192.0.2.9 seen 50 times until 2027-01-01": two,
		"ip,proxy / 192.0.2.1,yes / 192.0.2.9,no": two, "ip,action / 192.0.2.1,drop / 192.0.2.9,reject": two, "192.0.2.1 tried to pass spam / 192.0.2.9 is a bot": two,
		"192.0.2.0/24,Germany / 198.51.100.0/24,Germany": nets, "192.0.2.0/24,SSH / 198.51.100.0/24,FTP": nets, "192.0.2.1,Germany,100 / 192.0.2.9,France,97": two,
		"192.0.2.1 Jordan / 192.0.2.9 Chad / 192.0.2.1 Alice / 192.0.2.9 Bob": two, "2026-01-02, ssh, 192.0.2.1": "192.0.2.1",
		"192.0.2.1 gw / 192.0.2.9 db": two, `{"ip": "192.0.2.1", "asn": {"route": "192.0.2.0/24"}}`: "192.0.2.1",
		"ip,% / 192.0.2.1,50 / 192.0.2.9,75": two, "192.0.2.1 seen in the last 25 hours / 192.0.2.9 - 404 scanner": two,
		"ip,status / 192.0.2.1,403 / 192.0.2.9,404": two, "192.0.2.1 ; 192.0.2.9 ; 192.0.2.1": two, "2026-12-31 / ----- / 192.0.2.1 / 192.0.2.9": two,
		"192.0.2.0 mask=24": "192.0.2.0/24", "deny,192.0.2.0,255.255.255.0": "192.0.2.0/24", "Main office,192.0.2.1": "192.0.2.1", "10.1.2.3/8 / 224.0.0.0/3": "10.0.0.0/8 224.0.0.0/3",
	} {
		for form, saved := range asSaved(lines(text)) {
			if got, err := readList(saved, ""); got != want {
				t.Errorf("%s of %q:\n got %s, %v\nwant %s", form, text, got, err, want)
				break
			}
		}
	}
}

func TestSelectByValuesAndColumns(t *testing.T) {
	const cut = "192.0.2.0/30 192.0.2.6-192.0.2.255"
	for _, c := range []struct{ text, selected, want, complaint string }{
		{proxies, `"NO"`, "", `several columns ("country", "proxy")`},
		{proxies, `{"country": ["NO"]}`, "192.0.2.1", ""},
		{proxies, `["DE", "fr"]`, "192.0.2.2 192.0.2.3", ""},
		{proxies, `{"Country": ["DE", "FR"], "proxy": ["yes"]}`, "192.0.2.3", ""},
		{"192.0.2.1,DEU / 192.0.2.9,FRA", `{"country": ["FRA"]}`, "192.0.2.9", ""},
		{proxies, `"*"`, "192.0.2.1 192.0.2.2 192.0.2.3", ""},
		{proxies, `["DE", "FRR"]`, "", `no entries for "frr"`},
		{proxies, `{"land": ["DE"]}`, "", `no column "land": select by one of "country", "proxy"`},
		{proxies, `{"country": ["DE"], "proxy": ["yes"]}`, "", "has no entries"},
		{"192.0.2.1,NO,yes / 192.0.2.2,DE,no", `{"2": ["NO"]}`, "192.0.2.1", ""},
		{"192.0.2.0/24,DE,Germany / 10.0.0.0/8,US,United States", `{"country": ["US"]}`, "10.0.0.0/8", ""},
		{"192.0.2.0/24,DE,Germany / 10.0.0.0/8,US,United States", `"united states"`, "10.0.0.0/8", ""},
		{"network,geoname_id,registered_country_geoname_id / 192.0.2.0/24,1,1 / 10.0.0.0/8,2,1", `{"geoname_id": ["1"]}`, "192.0.2.0/24", ""},
		{sample(t, "registry.txt"), `{"country": ["YY", "ZZ"]}`, "192.0.2.0/24 " + country, ""},
		{sample(t, "ipset-two-sets.save"), `["bad", "trusted"]`, "192.0.2.0/24 198.51.100.0/24", ""},
		{aws, `"eu-west-1"`, "192.0.2.0/24", ""},
		{aws, `"us-east-1"`, "", `several columns ("network_border_group", "region")`},
		{aws, `{"region": ["us-east-1"], "service": ["EC2"]}`, "198.51.100.0/24", ""},
		{azure, `"Front"`, "192.0.2.0/25 192.0.2.128", ""},
		{azure, `{"region": ["west"]}`, "192.0.2.0/25", ""},
		{azure, `"Empty"`, "", "no entries"},
		{github, `["hooks", "git"]`, "192.0.2.0/24 203.0.113.0/24", ""},
		{"192.0.2.4/31 OK / 192.0.2.0/24 REJECT", `"reject"`, cut, ""},
		{"192.0.2.0/24 spam / 192.0.2.4/31 OK / 192.0.0.0/16 OK", `"spam"`, cut, ""},
		{"net,action / 192.0.2.0/24,allow / 192.0.2.4/31,block", `{"action": ["allow"]}`, cut, ""},
		{"net,enabled / 192.0.2.0/24,true / 192.0.2.5,false / 10.0.0.1,false", `{"enabled": ["true"]}`, "192.0.2.0/24", ""},
		{"ip,country,enabled / 192.0.2.1,DE,true / 192.0.2.5,DE,false", `"DE"`, "", `"enabled=false"`},
		{`[{"ip": "192.0.2.1", "isWhitelisted": false}, {"ip": "192.0.2.2", "isWhitelisted": true}]`, `{"isWhitelisted": ["false"]}`, "192.0.2.1", ""},
	} {
		var selected Selection
		if err := json.Unmarshal([]byte(c.selected), &selected); err != nil {
			t.Fatal(err)
		}
		if got, err := readList(lines(c.text), string(selected)); c.complaint != "" {
			wantError(t, c.text, err, c.complaint)
		} else if got != c.want {
			t.Errorf("%s of %q:\n got %s, %v\nwant %s", c.selected, c.text, got, err, c.want)
		}
	}
}

// endless repeats a text, and counts how much of it is read.
type endless struct {
	text string
	read int
}

func (e *endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = e.text[(e.read+i)%len(e.text)]
	}
	e.read += len(p)
	return len(p), nil
}

func TestValuesWithoutAddressesEndTheReading(t *testing.T) {
	for start, repeated := range map[string]string{`{"a":[`: "0,", "": "192.0.2.1" + strings.Repeat(" 1", 100_000) + "\n"} {
		rest := &endless{text: repeated}
		_, err := Read(io.MultiReader(strings.NewReader(start), rest), "list", "")
		if wantError(t, start, err, "far more values"); rest.read > 8<<20 {
			t.Errorf("%d bytes were read", rest.read)
		}
	}
}
