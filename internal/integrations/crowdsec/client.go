// Package crowdsec keeps the limiter's bans in step with the decisions of a CrowdSec Local API.
package crowdsec

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/xdplimit/xdplimit/internal/base/secret"
	"github.com/xdplimit/xdplimit/internal/base/web"
	"github.com/xdplimit/xdplimit/policy"
)

// KeyVariable names the environment variable that holds the bouncer's key.
const KeyVariable = "XDPLIMIT_CROWDSEC_KEY"

// Client asks one Local API, as a bouncer.
type Client struct {
	stream *url.URL
	key    string
}

// New checks the address and the key, and sends nothing yet.
func New(address, key string) (*Client, error) {
	base, err := url.Parse(address)
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		return nil, policy.Invalidf("--crowdsec needs the URL of a Local API: write it like http://127.0.0.1:8080")
	}
	if key = strings.TrimSpace(key); key == "" || strings.ContainsFunc(key, unicode.IsControl) {
		return nil, policy.Invalidf(`--crowdsec needs a key in %s: "cscli bouncers add xdplimit -o raw" makes one`, KeyVariable)
	}
	return &Client{base.JoinPath("v1/decisions/stream"), key}, nil
}

// news is the stream's answer.
type news struct{ New, Deleted []record }

// record is a decision as the stream writes it.
type record struct {
	ID                           int64
	Type, Scope, Value, Duration string
	Simulated                    bool
}

func (r record) isBan() bool {
	return strings.EqualFold(r.Type, "ban") && !r.Simulated && (strings.EqualFold(r.Scope, "ip") || strings.EqualFold(r.Scope, "range"))
}

// ask returns all decisions, or else what has changed since this key last asked.
func (c *Client) ask(ctx context.Context, all bool) (*news, error) {
	answer, err := c.get(ctx, all)
	if err != nil { // a broken server may echo the request
		return nil, errors.New(secret.Mask(err.Error(), []string{c.key}))
	}
	return answer, nil
}

func (c *Client) get(ctx context.Context, all bool) (answer *news, _ error) {
	const patience, longestAnswer = 2 * time.Minute, 256 << 20
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	address := *c.stream
	query := address.Query()
	query.Set("startup", strconv.FormatBool(all))
	// Otherwise the stream has only an address's longest decision, and is silent if that is deleted while another holds.
	query.Set("dedup", "false")
	address.RawQuery = query.Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set(web.KeyHeader, c.key)
	response, err := web.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
	case http.StatusUnauthorized, http.StatusForbidden:
		return nil, fmt.Errorf("%w: put a bouncer's key in %s", web.Refused(response), KeyVariable)
	default:
		return nil, web.Refused(response)
	}
	return decode(io.LimitReader(response.Body, longestAnswer))
}

// decode refuses the JSON of some other server, which would otherwise lift every ban.
func decode(from io.Reader) (*news, error) {
	var fields struct{ New, Deleted json.RawMessage }
	var answer news
	err := json.NewDecoder(from).Decode(&fields)
	if err == nil && fields.New == nil && fields.Deleted == nil {
		err = errors.New(`it has neither "new" nor "deleted"`)
	}
	if err == nil && fields.New != nil {
		err = json.Unmarshal(fields.New, &answer.New)
	}
	if err == nil && fields.Deleted != nil {
		err = json.Unmarshal(fields.Deleted, &answer.Deleted)
	}
	if err != nil {
		return nil, fmt.Errorf("the answer is not a stream of decisions: %w", err)
	}
	return &answer, nil
}
