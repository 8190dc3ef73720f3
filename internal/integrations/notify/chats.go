package notify

import (
	"encoding/json"
	"net/url"
	"regexp"
	"strings"

	"github.com/xdplimit/xdplimit/internal/base/printable"
)

// A format returns the body that a receiver understands. Each keeps a chat from
// taking a host's or a rule's name for a mention, a link or other markup.
type format func(Event) any

// formatFor knows by their hosts the chats that refuse the usual JSON, or show nothing of it.
func formatFor(u *url.URL) format {
	host := "." + strings.TrimSuffix(strings.ToLower(u.Hostname()), ".")
	in := func(domain string) bool { return strings.HasSuffix(host, "."+domain) }
	switch {
	case (in("discord.com") || in("discordapp.com")) && !strings.HasSuffix(u.Path, "/slack"):
		return discord
	case in("chat.googleapis.com"):
		return googleChat
	case in("logic.azure.com") || in("logic.azure.us") || in("powerplatform.com") || in("webhook.office.com"):
		return teams
	}
	return usual
}

func (f format) encode(event Event) ([]byte, error) {
	event.Text = printable.Text(event.Text)
	message, err := json.Marshal(f(event))
	return append(message, '\n'), err
}

type object = map[string]any

var (
	// Mattermost has no escape for a mention or a link, but a zero-width space breaks both.
	unlink   = strings.NewReplacer("@", "@\u200b", "](", "]\u200b(")
	entities = strings.NewReplacer("&", "&amp;", ">", "&gt;")
	// tagStart spares our own "<1%", for the programs that read the text.
	tagStart = regexp.MustCompile(`<(\D|$)`)
	markdown = regexp.MustCompile("[\\\\*_~`|<>#\\[\\]]")
)

// usual is the whole event, with a text in the markup of Slack and Mattermost.
func usual(event Event) any {
	text := entities.Replace(unlink.Replace(event.Text))
	for tagStart.MatchString(text) { // matches may overlap
		text = tagStart.ReplaceAllString(text, "&lt;$1")
	}
	event.Text = text
	return event
}

func discord(event Event) any {
	const longest = 2000
	content := []rune(markdown.ReplaceAllString(unlink.Replace(event.Text), `\$0`))
	return object{"content": string(content[:min(len(content), longest)]), "allowed_mentions": object{"parse": []string{}}}
}

// googleChat refuses any field that it does not know, and has no escape for a tag.
func googleChat(event Event) any {
	return object{"text": strings.ReplaceAll(event.Text, "<", "＜")}
}

// teams shows only an Adaptive Card, whose TextRun has no markup. The usual fields
// stay beside it, since other Azure workflows have the same hosts.
func teams(event Event) any {
	card := object{"type": "AdaptiveCard", "version": "1.2", "body": []object{
		{"type": "RichTextBlock", "inlines": []object{{"type": "TextRun", "text": event.Text}}},
	}}
	return struct {
		Event
		Type        string   `json:"type"`
		Attachments []object `json:"attachments"`
	}{usual(event).(Event), "message", []object{{"contentType": "application/vnd.microsoft.card.adaptive", "content": card}}}
}
