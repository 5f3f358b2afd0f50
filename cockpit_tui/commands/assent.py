"""Recognizing an answer that only says yes. Any other word, as in "yes, but …", may be a condition."""

import re

_ASSENT_PHRASES = (
    "y,yes,yep,yeah,yup,aye,sure,ok,okay,k,alright,all right,approve,approved,accept,accepted,agree,agreed,confirm,"
    "confirmed,affirmative,absolutely,definitely,certainly,of course,proceed,continue,go,carry on,do it,do that,do so,"
    "ship it,build it,implement it,please do,make it so,makes sense,works,lgtm,sgtm,good,great,fine,perfect,excellent,"
    "no objection,no objections,no problem"
)
_FILLER_PHRASES = (
    "please,thanks,thank you,i,you,can,may,me,to,for,with,by,and,ahead,on,it,that,this,the,your,is,s,let,all,very,"
    "look,looks,sounds,seems,approach,plan,proposal,as proposed,as described,now"
)


def _compile_phrases(phrases: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{'|'.join(sorted(phrases.split(','), key=len, reverse=True))})\b")


_ASSENT_PATTERN, _FILLER_PATTERN = _compile_phrases(_ASSENT_PHRASES), _compile_phrases(_FILLER_PHRASES)


def is_unconditional_assent(answer: str) -> bool:
    """Return whether `answer` has a word of assent, and otherwise only filler words. A question is no assent."""
    text = re.sub(r"[👍👌✅🚀][\U0001f3fb-\U0001f3ff\ufe0f]*|\+1\b", " yes ", answer.lower())
    text = " ".join(re.sub(r"[,.!;:'’–—-]", " ", text).split())
    text, assent_count = _ASSENT_PATTERN.subn("", text)
    return assent_count > 0 and not _FILLER_PATTERN.sub("", text).strip()
