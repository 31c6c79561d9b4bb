// Renders templates with Go's text/template, for comparison with pipe's translation.
//
// It reads {"body": "...", "templates": ["..."]} and writes the list of results.
package main

import (
	"encoding/base64"
	"encoding/json"
	"log"
	"os"
	"strings"
	"text/template"
)

var helpers = template.FuncMap{
	"base64encode": base64.StdEncoding.EncodeToString,
	"tojson": func(value any) (string, error) {
		text, err := json.Marshal(value)
		return string(text), err
	},
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	var request struct {
		Body      string
		Templates []string
	}
	check(json.NewDecoder(os.Stdin).Decode(&request))

	var message struct {
		Raw  []byte
		JSON any
	}
	message.Raw = []byte(request.Body)
	check(json.Unmarshal(message.Raw, &message.JSON))

	var results []string
	for _, source := range request.Templates {
		parsed, err := template.New(source).Funcs(helpers).Parse(source)
		check(err)
		var result strings.Builder
		check(parsed.Execute(&result, message))
		results = append(results, result.String())
	}
	check(json.NewEncoder(os.Stdout).Encode(results))
}
