#include "apps/report/page.h"

#include <cctype>
#include <cstdlib>
#include <map>
#include <set>

#include "apps/output/console.h"
#include "apps/report/plots.h"
#include "base/text.h"

namespace coppice::app {
namespace {

constexpr const char* kStyle = R"(
body { font: 16px/1.5 system-ui, sans-serif; color: #111; background: #fff; max-width: 1320px;
       margin: 0 auto; padding: 8px 20px 40px; overflow-wrap: anywhere }
h2 { margin-top: 1.6em; border-bottom: 1px solid #ddd }
h3 { margin-bottom: .3em }
.note, figcaption a { color: #555; font-size: 14px }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(480px, 100%), 1fr));
         gap: 24px }
figure { margin: 0; break-inside: avoid }
figcaption a { margin-left: .6em }
svg { width: 100%; max-width: 640px; height: auto; display: block }
.wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { padding: 2px 12px; text-align: right; border-bottom: 1px solid #eee }
.facts th, .facts td { text-align: left }
.leak { background: #fdece4; border-left: 6px solid #d55e00; padding: 10px 14px; font-weight: 600 }
.match { background: #e6f2fa; font-weight: 600 }
pre { background: #f6f6f6; padding: 10px; white-space: pre-wrap }
summary { cursor: pointer }
)";

std::string element(const char* tag, const std::string& text) {
  return concat_text('<', tag, '>', escaped(text), "</", tag, '>');
}

std::string row(const char* tag, const std::vector<std::string>& cells, bool is_marked = false) {
  std::string html = is_marked ? "<tr class=\"match\">" : "<tr>";
  for (const std::string& cell : cells) html += element(tag, cell);
  return html + "</tr>\n";
}

std::string download(const std::string& file, const char* type, const char* caption,
                     const std::string& content) {
  std::string address = concat_text("data:", type, ";charset=utf-8,");
  for (const unsigned char byte : content) {
    if (std::isalnum(byte) != 0 || byte == '.' || byte == '-' || byte == '=' || byte == '/') {
      address += static_cast<char>(byte);
    } else {
      address += {'%', "0123456789ABCDEF"[byte / 16], "0123456789ABCDEF"[byte % 16]};
    }
  }
  return concat_text("<a download=\"", file, "\" href=\"", address, "\">", caption, "</a>");
}

std::string figure(const Chart& chart) {
  const std::string svg = chart.svg();
  return concat_text("<figure><figcaption>", element("b", chart.title),
                     download(chart.file + ".svg", "image/svg+xml", "SVG", svg),
                     download(chart.file + ".csv", "text/csv", "CSV", chart.csv()),
                     "</figcaption>\n", svg, "</figure>\n");
}

std::string percent_text(const Spread& spread) {
  const auto points = [](double fraction) { return fixed_point(100 * fraction, 2); };
  if (spread.count < 2) return points(spread.mean) + '%';
  return concat_text(points(spread.mean), "% (", points(spread.least), " to ", points(spread.most),
                     ')');
}

std::string level_table(const Method& method, double within) {
  std::vector<std::string> heading = {"Level",      "Weights left", "FLOPs left",
                                      "Test top-1", "Time",         "Runs"};
  if (method.has_validation()) heading.emplace_back("Validation top-1");
  std::string html = "<div class=\"wide\"><table>\n" + row("th", heading);
  const std::optional<int64_t> match = method.sparsest_match(within);
  for (int64_t level = 0; level < method.level_count(); ++level) {
    if (level > 0 && level < method.first_level()) continue;  // Level 0 is the yardstick.
    const Spread top1 = method.spread(level, &LevelResult::top1);
    const Spread flops = method.spread(level, remaining_flops);
    std::vector<std::string> cells = {concat_text(level),
                                      fixed_point(method.remaining(level), 2) + '%',
                                      flops.count > 0 ? fixed_point(flops.mean, 2) + '%' : "",
                                      percent_text(top1),
                                      clock_time(method.spread(level, &LevelResult::seconds).mean),
                                      concat_text(top1.count)};
    if (method.has_validation()) {
      cells.push_back(percent_text(method.spread(level, &LevelResult::validation_top1)));
    }
    html += row("td", cells, level == match);
  }
  return html + "</table></div>\n";
}

std::string warnings_of(const RunRecord& run) {
  std::string html;
  const int64_t planned = std::atoi(run.fact("options.levels").c_str()) + int64_t{1};
  if (std::ssize(run.levels) < planned) {
    html += element("li", concat_text(run.path, " is unfinished: ", run.levels.size(), " of ",
                                      planned, " levels are done."));
  }
  std::set<std::string> emptied;
  for (size_t level = 0; level < run.layers.size(); ++level) {
    std::vector<std::string> names;
    for (const LayerResult& layer : run.layers[level]) {
      if (layer.remaining_weights == 0 && emptied.insert(layer.name).second)
        names.push_back(layer.name);
    }
    if (names.empty()) continue;
    html += element("li", concat_text(run.path, " has no weight left in ", join(names, ", "),
                                      " at level ", level, '.'));
  }
  return html;
}

std::string provenance(const RunRecord& run) {
  std::string html = concat_text("<details>", element("summary", run.path),
                                 "<div class=\"wide\"><table class=\"facts\">\n");
  for (const auto& [name, value] : run.facts) {
    if (!name.starts_with("options.") && !value.empty()) html += row("td", {name, value});
  }
  return concat_text(html, "</table></div>", element("pre", run.recipe), "</details>\n");
}

}  // namespace

std::string finding_of(const Method& method, double within) {
  if (method.level_count() <= method.first_level()) return "no level is finished yet.";
  const auto top1 = [&](int64_t level) {
    return fixed_point(100 * method.spread(level, &LevelResult::top1).mean, 2) + '%';
  };
  const auto left = [&](int64_t level) { return fixed_point(method.remaining(level), 2) + '%'; };
  if (method.level_count() == 1) {
    return concat_text(top1(0), " top-1 with ", left(0), " of the weights.");
  }
  const std::string rule = concat_text("within ", within, " points of level 0 on the ",
                                       method.has_validation() ? "validation" : "test", " images");
  const std::optional<int64_t> level = method.sparsest_match(within);
  if (!level) return concat_text("no pruned level is ", rule, ". Level 0 has ", top1(0), " top-1.");
  return concat_text("level ", *level, ", with ", left(*level), " of the weights, is the sparsest ",
                     rule, ". Its test top-1 is ", top1(*level), ", against ", top1(0), '.');
}

std::vector<std::string> leaks_of(const std::vector<Method>& methods) {
  std::map<std::string, std::vector<std::string>> paths;
  for (const Method& method : methods) {
    for (const RunRecord& run : method.runs) {
      const int64_t copies = std::atoll(run.fact("data.test_copies").c_str());
      const int64_t images = std::atoll(run.fact("data.test_images").c_str());
      if (copies <= 0) continue;
      paths[concat_text(with_commas(copies), " of the ", with_commas(images))].push_back(run.path);
    }
  }
  std::vector<std::string> sentences;
  sentences.reserve(paths.size());
  for (const auto& [count, runs] : paths) {
    sentences.push_back(concat_text(
        "At least ", count, " test images are copies of training images, so the test scores of ",
        runs[0], runs.size() > 1 ? concat_text(" and ", runs.size() - 1, " more") : "",
        " are too high."));
  }
  return sentences;
}

std::string page_of(const std::vector<Method>& methods, const std::vector<Chart>& charts,
                    double within) {
  const RunRecord& first = methods.at(0).runs.at(0);
  std::set<std::string> models;
  std::string findings;
  std::string warnings;
  std::string tables;
  std::string origins;
  for (const Method& method : methods) {
    findings += concat_text("<li>", element("b", method.name), ": ",
                            escaped(finding_of(method, within)), "</li>\n");
    tables += element("h3", method.name) + level_table(method, within);
    for (const RunRecord& run : method.runs) {
      models.insert(run.fact("options.model"));
      warnings += warnings_of(run);
      origins += provenance(run);
    }
    for (const auto& [repeat, counted] : method.repeats) {
      warnings += element(
          "li",
          concat_text(repeat, " is left out: it has the options and the seed of ", counted, '.'));
    }
  }
  std::string leaks;
  for (const std::string& leak : leaks_of(methods)) {
    leaks += concat_text("<p class=\"leak\">", escaped(leak), "</p>\n");
  }
  std::string figures;
  for (const Chart& chart : charts) figures += figure(chart);
  const std::string title = "Pruning " + join({models.begin(), models.end()}, ", ");
  return concat_text(
      "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n", kPageMark,
      "\n<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n",
      element("title", title), "\n<style>", kStyle, "</style>\n", element("h1", title),
      "\n<p class=\"note\">",
      escaped(concat_text("First run: ", first.fact("data.description"), "; ",
                          first.fact("machine.processor"), "; Coppice ", first.fact("version"),
                          '.')),
      "</p>\n", leaks, "<ul>\n", findings, warnings, "</ul>\n<h2>Plots</h2>\n",
      "<p class=\"note\">A line is the mean over the seeds, and its band runs from the least to "
      "the "
      "most. FLOPs are those of the convolution and linear weights, for one image.</p>\n",
      "<div class=\"plots\">\n", figures, "</div>\n<h2>Levels</h2>\n", tables,
      "<h2>Recipes and machines</h2>\n", origins, "</html>\n");
}

}  // namespace coppice::app
